package worker

import (
	"bytes"
	"context"
	"encoding/json"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgtype"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
	"github.com/fenceq/fenceq/internal/session"
)

// conns are a worker's ways to the database.
type conns struct {
	user  *pgxpool.Pool // the caller's, for transactions that hold a handler's writes
	own   *pgxpool.Pool // for claims, batches, failures and housekeeping
	lines *pgxpool.Pool // for the line alone

	claimCalls, jobCalls, idleCalls semaphore

	ctx          context.Context // the worker's
	timeout      time.Duration   // after which a call is given up, and pgx asks the server to cancel it
	leaseTimeout time.Duration   // the same for a call that must leave time for another try within the lease
	quickest     atomic.Int64    // the duration of the quickest call so far: about a round trip
	needsTx      atomic.Bool     // a pooler keeps the sessions from being set to READ COMMITTED
	mayLead      bool            // the server has Citus, and so may lead other nodes; set at the start
	failures     *retry.Log
	health       health
}

// A queryFunc is one call to the database.
type queryFunc = func(context.Context, *db.Queries) error

// connect makes the worker's own pools like the user's. They connect on first use.
func connect(ctx context.Context, user *pgxpool.Pool, cfg Config) (c *conns, err error) {
	c = &conns{
		user: user, ctx: ctx, timeout: min(max(cfg.Lease, 5*time.Second), time.Minute),
		leaseTimeout: min(max(cfg.Lease/3, time.Second), time.Minute), failures: retry.NewLog(cfg.Logger),
		claimCalls: make(semaphore, maxClaimCalls), jobCalls: make(semaphore, maxJobCalls), idleCalls: make(semaphore, 1),
	}
	c.quickest.Store(int64(c.timeout))
	if c.own, err = pgxpool.NewWithConfig(ctx, c.ownConfig()); err != nil {
		return nil, err
	}
	if c.lines, err = pgxpool.NewWithConfig(ctx, c.ownConfig()); err != nil {
		c.own.Close()
		return nil, err
	}
	return c, nil
}

func (c *conns) ownConfig() *pgxpool.Config {
	cfg := c.user.Config()
	session.Configure(cfg, "fenceq worker")
	// The semaphores bound the pool. A limit here would only make
	// them wait for broken connections, which count until they are closed.
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = 1<<10, 0, 0
	// Close what a burst has opened. Each check reorders the idle connections, so
	// more frequent ones would keep them all in use by turns.
	cfg.MaxConnIdleTime, cfg.HealthCheckPeriod = 4*time.Second, 5*time.Second
	cfg.ConnConfig.OnNotification = nil
	// Every call is retried anyway, and a ping would delay each wake-up.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }

	afterConnect, beforeClose := cfg.AfterConnect, cfg.BeforeClose
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if err := afterConnect(ctx, conn); err != nil {
			return err
		}
		return c.prepare(ctx, conn)
	}
	cfg.BeforeClose = func(conn *pgx.Conn) {
		if beforeClose != nil {
			beforeClose(conn)
		}
		if conn.IsClosed() { // broken: do not wait for the server's goodbye
			_ = conn.PgConn().Conn().Close()
		}
	}
	return cfg
}

const directKey = "fenceq.direct" // in a connection's CustomData

// isDirect says that no pooler is between one of the worker's own connections and the server.
func isDirect(conn *pgx.Conn) bool { return conn.PgConn().CustomData()[directKey] == true }

// prepare sets up a new connection of the worker's own.
func (c *conns) prepare(ctx context.Context, conn *pgx.Conn) error {
	conn.TypeMap().RegisterType(&pgtype.Type{
		Name: "jsonb", OID: pgtype.JSONBOID, Codec: &pgtype.JSONBCodec{Marshal: json.Marshal, Unmarshal: copyJSON},
	})
	state, err := db.New(conn).PrepareSession(ctx, db.PrepareSessionParams{Pid: int64(conn.PgConn().PID())})
	if err != nil {
		return err
	}
	conn.PgConn().CustomData()[directKey] = state.Direct
	c.needsTx.Store(state.Isolation != string(pgx.ReadCommitted))
	return nil
}

// copyJSON spares each claim a parse of JSON that the server has checked. Args
// nested too deeply for Go then fail their own job and not the whole claim.
func copyJSON(data []byte, v any) error {
	if raw, ok := v.(*json.RawMessage); ok {
		*raw = bytes.Clone(data)
		return nil
	}
	return json.Unmarshal(data, v)
}

// close does not wait long for a silent network, where pgx spends 15 s on
// each broken connection.
func (c *conns) close() {
	closed := make(chan struct{})
	go func() {
		c.own.Close()
		c.lines.Close()
		close(closed)
	}()
	retry.Within(2*time.Second, closed)
}

// call runs fn once on a connection of the worker's own. The caller is a finisher or holds a semaphore.
func (c *conns) call(ctx context.Context, fn queryFunc) error {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	began := time.Now()
	err := c.run(ctx, c.own, fn)
	if took := int64(time.Since(began)); err == nil && took < c.quickest.Load() {
		c.quickest.Store(took)
	}
	return err
}

// A connection is a pool, or one of its connections.
type connection interface {
	db.DBTX
	BeginTx(context.Context, pgx.TxOptions) (pgx.Tx, error)
}

// run runs fn under READ COMMITTED.
func (c *conns) run(ctx context.Context, conn connection, fn queryFunc) (err error) {
	if c.needsTx.Load() {
		err = pgx.BeginTxFunc(ctx, conn, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
			return fn(ctx, db.New(tx))
		})
	} else {
		err = fn(ctx, db.New(conn))
	}
	if err == nil {
		c.health.noteAnswer()
	}
	return err
}

// report logs a failed call that will be tried again, and drops the connections
// that are likely to fail the same way.
func (c *conns) report(activity string, err error) {
	if c.ctx.Err() != nil || pgerr.Conflict(err) {
		return
	}
	c.health.noteFailure(err)
	if pgerr.NeedsReconnect(err) {
		c.own.Reset()
	}
	if pgerr.ReadOnly(err) {
		c.lines.Reset()
		c.user.Reset()
	}
	c.failures.Failed(activity, pgerr.Explain(err))
}
