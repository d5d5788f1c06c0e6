package worker

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

// minSchema is the oldest schema that has every function and column that a worker uses.
const minSchema = 24

// awaitDatabase returns nil once the database is fit to work, and tries for as long as Config allows.
func (w *worker) awaitDatabase(ctx context.Context) error {
	wait := w.cfg.WaitForDatabase
	if wait == 0 {
		return w.checkSchema(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	var cause error
	for failures := 1; ; failures++ {
		err := w.checkSchema(ctx)
		if err == nil || wrongCredentials(err) {
			return err
		}
		if cause == nil || ctx.Err() == nil { // a try that the deadline cut short says less
			cause = err
			w.conns.failures.Failed("start", err)
		}
		if !retry.Sleep(ctx, retry.Backoff(failures+5, 2*time.Second)) {
			return fmt.Errorf("%w (gave up after %v)", cause, wait)
		}
	}
}

// wrongCredentials says that the server has turned the role away. Waiting would hide the
// mistake, and could lock the account. PgBouncer gives it the code of a protocol violation.
func wrongCredentials(err error) bool {
	server := pgerr.Server(err)
	return strings.HasPrefix(server.Code, "28") || strings.Contains(server.Message, "authentication failed")
}

func (w *worker) checkSchema(ctx context.Context) error {
	const remedy = "run `fenceq migrate` or call schema.Migrate"
	var version int64
	err := w.conns.call(ctx, func(ctx context.Context, q *db.Queries) (err error) {
		if version, err = q.SchemaVersion(ctx); err != nil {
			return err
		}
		w.conns.mayLead, err = citus.MayHaveNodes(ctx, w.conns.own)
		return err
	})
	switch {
	case pgerr.NotMigrated(err):
		return fmt.Errorf("jobs: this database has no fenceq schema; %s: %w", remedy, err)
	case err != nil:
		return fmt.Errorf("jobs: read the schema version: %w", pgerr.Explain(err))
	case version < minSchema:
		return fmt.Errorf("jobs: the fenceq schema is at version %d and this program needs %d; %s", version, minSchema, remedy)
	}
	return nil
}
