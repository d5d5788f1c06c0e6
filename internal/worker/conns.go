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
)

// conns are a worker's ways to the database.
type conns struct {
	user     *pgxpool.Pool // the caller's, for transactions that hold a handler's writes
	own      *pgxpool.Pool // for claims, batches, failures, LISTEN and housekeeping
	renewals *pgxpool.Pool // for renewals alone, so that their connection is always open

	ctx      context.Context // the worker's
	timeout  time.Duration   // after which a call is given up as lost in a silent network
	jobCalls chan struct{}   // bounds the calls that are made for single jobs
	needsTx  atomic.Bool     // a pooler keeps the sessions from being set to READ COMMITTED
	failures *retry.Log
}

// A queryFunc is one call to the database.
type queryFunc = func(context.Context, *db.Queries) error

// connect makes the worker's own pools like the user's. They connect on first use.
func connect(ctx context.Context, user *pgxpool.Pool, cfg Config) (c *conns, err error) {
	c = &conns{
		user: user, ctx: ctx, timeout: min(max(cfg.Lease, 5*time.Second), time.Minute),
		jobCalls: make(chan struct{}, 4), failures: retry.NewLog(cfg.Logger),
	}
	if c.own, err = pgxpool.NewWithConfig(ctx, c.ownConfig()); err != nil {
		return nil, err
	}
	if c.renewals, err = pgxpool.NewWithConfig(ctx, c.ownConfig()); err != nil {
		c.own.Close()
		return nil, err
	}
	return c, nil
}

func (c *conns) ownConfig() *pgxpool.Config {
	cfg := c.user.Config()
	// The goroutines that use the pool bound it. A limit here would only make
	// them wait for broken connections, which count until they are closed.
	cfg.MaxConns, cfg.MinConns, cfg.MinIdleConns = 1<<10, 0, 0
	cfg.ConnConfig.OnNotification = nil
	// Every call is retried anyway, and a ping would delay each wake-up.
	cfg.ShouldPing = func(context.Context, pgxpool.ShouldPingParams) bool { return false }

	afterConnect, beforeClose := cfg.AfterConnect, cfg.BeforeClose
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if afterConnect != nil {
			if err := afterConnect(ctx, conn); err != nil {
				return err
			}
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
	session, err := db.New(conn).PrepareSession(ctx, db.PrepareSessionParams{Pid: int64(conn.PgConn().PID())})
	if err != nil {
		return err
	}
	conn.PgConn().CustomData()[directKey] = session.Direct
	c.needsTx.Store(session.Isolation != string(pgx.ReadCommitted))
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
		c.renewals.Close()
		close(closed)
	}()
	retry.Within(2*time.Second, closed)
}

// call runs fn once on a connection of the worker's own.
func (c *conns) call(ctx context.Context, fn queryFunc) error {
	return c.callOn(ctx, c.own, c.timeout, fn)
}

func (c *conns) callOn(ctx context.Context, pool *pgxpool.Pool, timeout time.Duration, fn queryFunc) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if !c.needsTx.Load() {
		return fn(ctx, db.New(pool))
	}
	return pgx.BeginTxFunc(ctx, pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) error {
		return fn(ctx, db.New(tx))
	})
}

// callForJob is call for a single job. It waits its turn, so that a thousand
// failures at once do not open a thousand connections.
func (c *conns) callForJob(fn queryFunc) error {
	select {
	case c.jobCalls <- struct{}{}:
		defer func() { <-c.jobCalls }()
		return c.call(c.ctx, fn)
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// report logs a failed call that will be tried again, and drops the connections
// that are likely to fail the same way.
func (c *conns) report(activity string, err error) {
	if c.ctx.Err() != nil || pgerr.Conflict(err) {
		return
	}
	if pgerr.NeedsReconnect(err) {
		c.own.Reset()
	}
	if pgerr.ReadOnly(err) {
		c.renewals.Reset()
		c.user.Reset()
	}
	c.failures.Failed(activity, pgerr.Explain(err))
}
