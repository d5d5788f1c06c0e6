package migrate

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// Consent is how much a rollback may lose.
type Consent int

const (
	Nothing Consent = iota
	AllButJobs
	Everything
)

// A LossError lists what a refused rollback would have lost.
type LossError struct {
	Items []string // such as "schedules: 2", the newest migration's first
	Jobs  bool     // whether jobs are among them
}

func (e *LossError) Error() string {
	return "this rollback would lose:\n  " + strings.Join(e.Items, "\n  ")
}

func (e *LossError) needs() Consent {
	switch {
	case e.Jobs:
		return Everything
	case len(e.Items) > 0:
		return AllButJobs
	}
	return Nothing
}

// lossMessage begins the error with which a Down section declares what it loses. The
// items follow it, divided by commas. Being an error, it stops stock goose too:
//
//	LOCK TABLE fenceq.note;
//	DO $$
//	DECLARE
//	  notes bigint := (SELECT count(*) FROM fenceq.note);
//	BEGIN
//	  IF notes > 0 AND current_setting('fenceq.drop_data', true) IS DISTINCT FROM 'on'
//	               AND current_setting('fenceq.drop_jobs', true) IS DISTINCT FROM 'on' THEN
//	    RAISE 'set fenceq.drop_data to on to lose notes: %', notes;
//	  END IF;
//	END $$;
//
// A section raises it once, with all its items.
const lossMessage = "set fenceq.drop_data to on to lose "

// undoLater runs a Down section that declares its own losses. If the section refuses, it
// notes them and runs it again with consent, so that earlier migrations can add theirs.
func undoLater(ctx context.Context, tx pgx.Tx, f file, loss *LossError) error {
	try := func(consent string) error {
		return pgx.BeginFunc(ctx, tx, func(savepoint pgx.Tx) error {
			settings := "SET LOCAL fenceq.drop_jobs = 'off'; SET LOCAL fenceq.drop_data = '" + consent + "';\n"
			_, err := savepoint.Exec(ctx, settings+f.down, pgx.QueryExecModeSimpleProtocol)
			return err
		})
	}
	err := try("off")
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok {
		if items, declared := strings.CutPrefix(pgErr.Message, lossMessage); declared {
			loss.Items = append(loss.Items, strings.Split(items, ", ")...)
			return try("on")
		}
	}
	return err
}

// The Down sections of the first release cannot be edited, and each starts with a guard that
// refuses while there is any job, whatever the section drops. So their losses are listed here.
const (
	firstRelease = 18
	blanketGuard = "SELECT fenceq.begin_rollback();"
)

var firstReleaseLosses = map[int64]struct{ what, table, where string }{
	1:  {"jobs", "any_job", "true"},
	3:  {"grants", "role_access", "grantee IN (SELECT oid FROM pg_catalog.pg_roles)"},
	7:  {"unique keys", "job_key", "true"},
	8:  {"queues with limits or a pause", "queue_setting", "paused OR limited OR changed"},
	11: {"dependencies", "dependency", "true"},
	13: {"delivery records", "delivery", "true"},
	14: {"retention settings", "retention", "true"},
	16: {"schedules", "timetable", "true"},
}

// undoFirstRelease runs such a Down section, with a count of what it loses in place of the guard.
func undoFirstRelease(ctx context.Context, tx pgx.Tx, f file, loss *LossError) error {
	setTimeout, drop, _ := strings.Cut(f.down, blanketGuard)
	lock := "LOCK TABLE fenceq.live_job, fenceq.ended_job IN SHARE MODE"
	if _, err := tx.Exec(ctx, setTimeout+lock, pgx.QueryExecModeSimpleProtocol); err != nil {
		return err
	}
	if lost, ok := firstReleaseLosses[f.version]; ok {
		if _, err := tx.Exec(ctx, "LOCK TABLE fenceq."+lost.table+" IN SHARE MODE"); err != nil {
			return err
		}
		var count int64
		if err := tx.QueryRow(ctx, "SELECT count(*) FROM fenceq."+lost.table+" WHERE "+lost.where).Scan(&count); err != nil {
			return err
		}
		if count > 0 {
			loss.Items = append(loss.Items, fmt.Sprintf("%s: %d", lost.what, count))
			loss.Jobs = loss.Jobs || lost.what == "jobs"
		}
	}
	_, err := tx.Exec(ctx, drop, pgx.QueryExecModeSimpleProtocol)
	return err
}
