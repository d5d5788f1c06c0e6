package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
)

// A trial is one run of one workload by one system, in a database of its own.
type trial struct {
	*bench
	workload  string
	system    system
	flow      flow   // what its workers run; empty for plain jobs
	url       string // the superuser's, who owns every schema
	clientURL string // for workers, producers and pgbench
	conn      *pgx.Conn
	sample
}

// A fixture is the state that a trial starts from. It is built once for each
// system, as a template database.
type fixture struct {
	name string
	base *fixture // nil: an empty database
	fill func(*trial, context.Context) error
}

func (b *bench) try(ctx context.Context, w workload, s system) (sample, error) {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Minute+b.limit)
	defer cancel()
	t := &trial{bench: b, workload: w.name, system: s, sample: sample{Figures: map[string]float64{}}}
	err := t.inCopy(ctx, "trial", w.fixture, w.run)
	cancel() // kills any child that a failure left behind
	_, dropErr := b.admin.Exec(context.WithoutCancel(ctx), "DROP DATABASE IF EXISTS trial WITH (FORCE)")
	return t.sample, errors.Join(err, dropErr)
}

// inCopy creates a database from a fixture and runs fn in it.
func (t *trial) inCopy(ctx context.Context, name string, f *fixture, fn func(*trial, context.Context) error) error {
	template, err := t.template(ctx, f)
	if err != nil {
		return err
	}
	if err := t.createDatabase(ctx, name, template); err != nil {
		return err
	}
	t.url = t.server.DatabaseURL(name)
	t.clientURL = t.url
	if t.system.granted {
		t.clientURL = t.appURL(name)
	}
	if t.conn, err = pgx.Connect(ctx, t.url); err != nil {
		return err
	}
	defer func() { _ = t.conn.Close(ctx) }()
	if err := t.exec(ctx, "CHECKPOINT"); err != nil {
		return err
	}
	return fn(t, ctx)
}

func (t *trial) template(ctx context.Context, f *fixture) (string, error) {
	if f == nil {
		return "template0", nil
	}
	name := t.system.name + "_" + f.name
	if _, tried := t.built[name]; !tried {
		builder := &trial{bench: t.bench, workload: f.name, system: t.system}
		t.built[name] = builder.inCopy(ctx, name, f.base, func(t *trial, ctx context.Context) error {
			if err := f.fill(t, ctx); err != nil {
				return fmt.Errorf("building %s: %w", name, err)
			}
			if f.base == nil {
				return nil // a new installation has no statistics
			}
			return t.exec(ctx, "VACUUM ANALYZE")
		})
	}
	return name, t.built[name]
}

// scaled is a job count at this invocation's scale.
func (t *trial) scaled(n int) int { return max(1, int(float64(n)*t.scale)) }

func (t *trial) scaledTime(d time.Duration) time.Duration {
	return time.Duration(float64(d) * t.scale)
}

func (t *trial) exec(ctx context.Context, sql string, arguments ...any) error {
	_, err := t.conn.Exec(ctx, sql, arguments...)
	return err
}

// count counts the rows of what follows FROM.
func (t *trial) count(ctx context.Context, from string, arguments ...any) (n int, err error) {
	err = t.conn.QueryRow(ctx, "SELECT count(*) FROM "+from, arguments...).Scan(&n)
	return n, err
}

// expect fails unless what follows FROM has this many rows.
func (t *trial) expect(ctx context.Context, want int, from string, arguments ...any) error {
	got, err := t.count(ctx, from, arguments...)
	if err == nil && got != want {
		err = fmt.Errorf("%d rows, not %d, in %s", got, want, from)
	}
	return err
}
