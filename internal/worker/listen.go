package worker

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/internal/retry"
)

var errPooler = errors.New("a pooler is in between")

// listen wakes a queue when the database announces a job. Polling covers for
// whatever it misses.
func (w *worker) listen(ctx context.Context) {
	for failures := 1; ; failures++ {
		started := time.Now()
		err := w.listenOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if errors.Is(err, errPooler) {
			w.cfg.Logger.Info("fenceq: connected through a pooler, so polling instead of LISTEN", "poll", w.cfg.Poll)
			return
		}
		w.conns.report("listen", err)
		if time.Since(started) > 10*time.Second {
			failures = 1
		}
		retry.Sleep(ctx, retry.Backoff(failures+4, 5*time.Second))
	}
}

func (w *worker) listenOnce(ctx context.Context) error {
	setup, cancel := context.WithTimeout(ctx, w.conns.timeout)
	defer cancel()
	pooled, err := w.conns.own.Acquire(setup)
	if err != nil {
		return err
	}
	defer pooled.Release()
	conn := pooled.Conn()
	// In transaction mode LISTEN would stay behind on a server connection, and
	// its notifications would pile up in other clients.
	if !isDirect(conn) {
		return errPooler
	}
	defer conn.Close(ctx) // a listening connection must not go back to the pool
	if _, err := conn.Exec(setup, "LISTEN fenceq"); err != nil {
		return err
	}
	for _, q := range w.queues { // for what was announced while nobody listened
		signal(q.wake)
	}
	return w.relayNotifications(ctx, conn)
}

// relayNotifications returns when ctx ends or conn is found broken.
func (w *worker) relayNotifications(ctx context.Context, conn *pgx.Conn) error {
	quiet := min(max(5*w.cfg.Poll, 2*time.Second), 30*time.Second)
	for {
		wait, cancel := context.WithTimeout(ctx, quiet)
		note, err := conn.WaitForNotification(wait)
		cancel()
		if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil { // quiet, or half open?
			wait, cancel = context.WithTimeout(ctx, quiet)
			err = conn.Ping(wait)
			cancel()
		}
		if err != nil {
			return err
		}
		if note != nil && w.queues[note.Payload] != nil {
			signal(w.queues[note.Payload].wake)
		}
	}
}
