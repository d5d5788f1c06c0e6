package main

import (
	"context"
	"fmt"
	"io/fs"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/schema"
)

func init() { register(doctorCommand) }

const exitFindings = 3

func doctorCommand() *cobra.Command {
	var patience time.Duration
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Find what is stuck, and say what to do",
		Long: `Look for an old schema, damage from a restore, a read-only database, locked tables
and queues, blocked and frozen workers, a backlog that nobody claims, schedules that
do not fire, uncertain deliveries, a transaction that holds vacuum back, and bloat.
For a backlog, it says whether a live worker handles that kind. It changes nothing,
and exits with 3 if it finds any.`,
		Example: `  fenceq doctor
  fenceq doctor --patience 30s --json`,
		Args: cobra.NoArgs,
	}
	cmd.Flags().DurationVar(&patience, "patience", 5*time.Minute, "how old a backlog, a transaction or the last vacuum may be")
	return operate(cmd, func(ctx context.Context, c *console, _ []string) error {
		findings, err := diagnose(ctx, c, patience)
		if err != nil {
			return err
		}
		if len(findings) == 0 {
			return c.print([]any{}, []any{"found nothing wrong"})
		}
		var rows [][]any
		for _, f := range findings {
			rows = append(rows, []any{}, []any{f.Finding + ": " + f.Detail}, []any{"  " + f.Advice})
		}
		if err := c.print(present.Objects(findings), rows[1:]...); err != nil {
			return err
		}
		return exitWith(exitFindings, nil)
	})
}

// diagnose adds to the database's findings the one that it cannot know: that a newer schema exists.
func diagnose(ctx context.Context, c *console, patience time.Duration) (findings []db.Finding, _ error) {
	have, err := c.SchemaVersion(ctx)
	if err != nil && !pgerr.NotMigrated(err) {
		return nil, err
	}
	files, err := fs.Glob(schema.FS, "*.sql")
	if err != nil {
		return nil, err
	}
	number, _, _ := strings.Cut(files[len(files)-1], "_")
	want, err := strconv.ParseInt(number, 10, 64)
	if err != nil {
		return nil, err
	}
	if have < want {
		findings = append(findings, db.Finding{
			Finding: "old_schema", Advice: "Run fenceq migrate.",
			Detail: fmt.Sprintf("The schema is at version %d, and this release has %d.", have, want),
		})
	}
	more, err := c.Diagnose(ctx, db.DiagnoseParams{Patience: &patience})
	if have < want && pgerr.NotMigrated(err) {
		err = nil
	}
	return append(findings, more...), err
}
