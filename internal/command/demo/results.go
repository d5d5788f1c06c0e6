package demo

import (
	"context"
	_ "embed"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

//go:embed results.sql
var resultsSQL string

// statement returns the statement of that name in results.sql.
func statement(name string) string {
	_, rest, _ := strings.Cut(resultsSQL, "-- name: "+name+"\n")
	text, _, _ := strings.Cut(rest, ";")
	return text
}

// A result is a row of the results table.
type result struct {
	JobID   int64
	Path    []byte
	SHA256  string
	Problem string
	Worker  string
	Epoch   int64
}

// commit finishes the job and writes its row, or does neither.
func (r result) commit(ctx context.Context, pool *pgxpool.Pool) error {
	_, err := pool.Exec(ctx, statement("commit"), r.JobID, r.Path, r.SHA256, r.Problem, r.Worker, r.Epoch)
	return err
}

func readResults(ctx context.Context, pool *pgxpool.Pool) ([]result, error) {
	rows, err := pool.Query(ctx, statement("list"))
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, pgx.RowToStructByPos[result])
}

// verify checks that the table has one row for each path, and that the contested
// job's row comes from the claim that took it over.
func verify(results []result, paths []string, stale, successor event) error {
	rows := make(map[string]int, len(paths))
	for _, r := range results {
		rows[string(r.Path)]++
	}
	for _, path := range paths {
		if rows[path] != 1 {
			return fmt.Errorf("%s has %d rows, not one", printable(path), rows[path])
		}
	}
	if len(results) != len(paths) {
		return fmt.Errorf("the table has %d rows for %d files", len(results), len(paths))
	}
	for _, r := range results {
		if r.JobID != stale.JobID {
			continue
		}
		if r.Worker == stale.Worker || r.Worker != successor.Worker || r.Epoch != successor.Epoch || r.Epoch <= stale.Epoch {
			return fmt.Errorf("the row of job %d is worker %s's with epoch %d, not the successor's", r.JobID, r.Worker, r.Epoch)
		}
		return nil
	}
	return fmt.Errorf("job %d has no row", stale.JobID)
}
