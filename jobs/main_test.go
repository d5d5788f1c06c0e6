package jobs_test

import (
	"context"
	"log/slog"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	testdb.Main(m)
}

// connect returns a new, migrated database with a table for the examples to write to.
func connect() (context.Context, *pgxpool.Pool) {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, testdb.ExampleURL())
	check(err)
	_, err = pool.Exec(ctx, "CREATE TABLE invoices (order_id int, pdf text)")
	check(err)
	return ctx, pool
}

// drain runs the jobs that are due, one at a time.
func drain(ctx context.Context, pool *pgxpool.Pool, handlers ...jobs.Handler) {
	check(jobs.Run(ctx, pool, jobs.Config{Concurrency: 1, UntilEmpty: true}, handlers...))
}

func invoices(ctx context.Context, pool *pgxpool.Pool) (pdfs []string) {
	check(pool.QueryRow(ctx, "SELECT array(SELECT pdf FROM invoices ORDER BY order_id)").Scan(&pdfs))
	return pdfs
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
