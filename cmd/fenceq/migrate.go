package main

import (
	"cmp"
	"errors"
	"fmt"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/citus/install"
	"github.com/fenceq/fenceq/internal/command/present"
	"github.com/fenceq/fenceq/internal/migrate"
	"github.com/fenceq/fenceq/schema"
)

func init() { register(migrateCommand) }

func migrateCommand() *cobra.Command {
	var (
		printSQL, embed bool
		from            int64
		table           string
	)
	cmd := &cobra.Command{
		Use:   "migrate",
		Short: "Install or upgrade the schema",
		Long: `Install the schema fenceq, or upgrade it, and repair what a restore has broken.
It is safe to run again, from many machines at once, and while workers run.

With --citus, on a Citus coordinator, it installs fenceq on every node, and jobs
that have a distribution key go to the node that has that key's rows in the table.
From then on every run covers the cluster, and takes in its new nodes.`,
		Example: `  fenceq migrate
  fenceq migrate --citus accounts
  fenceq migrate --print | psql -v ON_ERROR_STOP=1 "$DATABASE_URL"
  fenceq migrate --print --embed > shop/migrations/fenceq.sql`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if cmd.Flags().Changed("citus") && (table == "" || printSQL) {
				return usageErrorf("--citus needs the name of a distributed table, and does not go with --print")
			}
			if printSQL {
				write := migrate.Script
				if embed {
					write = migrate.Statement
				}
				script, err := write(schema.FS, from)
				if err != nil {
					return usageErrorf("--from: %w", err)
				}
				_, err = fmt.Fprint(cmd.OutOrStdout(), script)
				return err
			}
			if cmd.Flags().Changed("from") {
				return usageErrorf("--from needs --print")
			}
			if embed {
				return usageErrorf("--embed needs --print")
			}
			return migrateUp(cmd, table)
		},
	}
	cmd.Flags().BoolVar(&printSQL, "print", false, "print the SQL and connect to nothing")
	cmd.Flags().BoolVar(&embed, "embed", false, "with --print, one statement for a migration of Django, Alembic or the like")
	cmd.Flags().Int64Var(&from, "from", 0, "with --print, the `version` that the database has now (default 0, no fenceq yet)")
	cmd.Flags().StringVar(&table, "citus", "", "spread the queue over a Citus cluster, following this distributed `table`")
	cmd.AddCommand(migrateStatusCommand(), migrateDownCommand())
	return cmd
}

func migrateUp(cmd *cobra.Command, table string) error {
	pool, err := connect(cmd)
	if err != nil {
		return err
	}
	defer pool.Close()
	done, err := install.Migrate(cmd.Context(), pool, schema.FS, migrate.Thorough, table)
	for _, name := range done.Applied {
		fmt.Fprintln(cmd.OutOrStdout(), "applied", name)
	}
	for _, damage := range done.Repaired {
		fmt.Fprintln(cmd.OutOrStdout(), "repaired", present.Text(damage))
	}
	if err == nil {
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "the schema is up to date")
	}
	return err
}

func migrateStatusCommand() *cobra.Command {
	var check bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List applied and pending migrations",
		Example: `  fenceq migrate status
  fenceq migrate status --check`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			pool, err := connect(cmd)
			if err != nil {
				return err
			}
			defer pool.Close()
			list, err := migrate.Status(cmd.Context(), pool, schema.FS)
			if err != nil {
				return err
			}
			var version, pending int64
			table := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintln(table, "VERSION\tMIGRATION\tAPPLIED")
			for _, m := range list {
				applied := "pending"
				if m.IsPending() {
					pending++
				} else {
					version, applied = m.Version, m.AppliedAt.Format(time.DateTime)
				}
				fmt.Fprintf(table, "%d\t%s\t%s\n", m.Version, cmp.Or(m.Name, "(from a newer release)"), applied)
			}
			fmt.Fprintf(table, "version %d, %d pending\n", version, pending)
			if err := table.Flush(); err != nil || !check || pending == 0 {
				return err
			}
			return errors.New("migrations are pending: run fenceq migrate")
		},
	}
	cmd.Flags().BoolVar(&check, "check", false, "exit with 1 if a migration is pending")
	return cmd
}

func migrateDownCommand() *cobra.Command {
	var (
		to                 int64
		dropData, dropJobs bool
	)
	cmd := &cobra.Command{
		Use:   "down --to VERSION",
		Short: "Roll the schema back",
		Long: `Roll the schema back to a version, wholly or not at all. Version 0 leaves only
the empty schema and its version table. Stop the workers first.

A rollback that would lose data lists it, changes nothing, and names the flag
that allows the loss.`,
		Example: `  fenceq migrate down --to 18
  fenceq migrate down --to 0 --drop-jobs`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if !cmd.Flags().Changed("to") || to < 0 {
				return usageErrorf("--to must name the version to keep; 0 removes fenceq")
			}
			pool, err := connect(cmd)
			if err != nil {
				return err
			}
			defer pool.Close()
			if isCluster, err := citus.IsCluster(cmd.Context(), pool); err != nil || isCluster {
				return cmp.Or(err, errors.New("a queue that is spread over a Citus cluster cannot be rolled back"))
			}
			mayLose := migrate.Nothing
			switch {
			case dropJobs:
				mayLose = migrate.Everything
			case dropData:
				mayLose = migrate.AllButJobs
			}
			undone, err := migrate.Down(cmd.Context(), pool, schema.FS, to, mayLose)
			if loss, ok := errors.AsType[*migrate.LossError](err); ok {
				flag := "--drop-data"
				if loss.Jobs {
					flag = "--drop-jobs"
				}
				return fmt.Errorf("%w\nnothing was changed: pass %s to accept the loss", loss, flag)
			}
			for _, name := range undone {
				fmt.Fprintln(cmd.OutOrStdout(), "rolled back", name)
			}
			if err == nil && len(undone) == 0 {
				fmt.Fprintln(cmd.OutOrStdout(), "nothing to roll back")
			}
			return err
		},
	}
	cmd.Flags().Int64Var(&to, "to", 0, "the `version` to keep")
	cmd.Flags().BoolVar(&dropData, "drop-data", false, "go on even if data other than jobs is lost")
	cmd.Flags().BoolVar(&dropJobs, "drop-jobs", false, "go on whatever is lost, jobs included")
	return cmd
}
