package worker

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/retry"
)

// A line is the connection that a worker always keeps open. Renewals have it to
// themselves, so that neither other calls nor a full server can starve them. In
// between it listens for new jobs and for revoked ones. Polling and renewals cover
// for whatever it misses. It belongs to the goroutine that renews.
type line struct {
	w         *worker
	conn      *pgxpool.Conn // nil until it is opened
	listening bool
	heard     time.Time // when the server last answered
	doubts    doubts

	failures   int       // to listen, in a row
	retryAt    time.Time // after the last of them
	toldPooler bool
}

// call runs fn once.
func (l *line) call(fn queryFunc) error {
	ctx, cancel := context.WithTimeout(l.w.ctx, l.w.conns.leaseTimeout)
	defer cancel()
	if err := l.open(ctx); err != nil {
		return err
	}
	err := l.w.conns.run(ctx, l.conn, fn)
	if err == nil {
		l.heard = time.Now()
	} else if pgerr.NeedsReconnect(err) || l.conn.Conn().IsClosed() {
		l.close()
	}
	return err
}

func (l *line) open(ctx context.Context) (err error) {
	if l.conn == nil {
		l.conn, err = l.w.conns.lines.Acquire(ctx)
	}
	return err
}

func (l *line) close() {
	if l.conn != nil {
		_ = l.conn.Conn().Close(l.w.ctx) // a listening connection must not go back to the pool
		l.conn.Release()
		l.w.conns.lines.Reset() // a slow attempt to connect may have left a spare, which is likely broken too
		l.conn, l.listening = nil, false
	}
}

// listenFor listens until d has passed or a doubt calls for a renewal, and says whether the worker goes on.
func (l *line) listenFor(d time.Duration) bool {
	end := time.Now().Add(d)
	for l.w.ctx.Err() == nil && time.Now().Before(l.doubts.dueBy(end)) {
		if wait := time.Until(l.retryAt); wait > 0 {
			retry.Sleep(l.w.ctx, min(wait, time.Until(l.doubts.dueBy(end))))
		} else if err := l.listenOnce(end); err != nil {
			l.close()
			l.w.conns.report("listen", err)
			if l.failures++; time.Since(l.retryAt) > 10*time.Second {
				l.failures = 1
			}
			l.retryAt = time.Now().Add(retry.Backoff(l.failures+4, 5*time.Second))
		}
	}
	return l.w.ctx.Err() == nil
}

// listenOnce returns after a notification, a quiet spell, or when it is time to renew.
func (l *line) listenOnce(end time.Time) error {
	quiet := min(max(5*l.w.cfg.Poll, 2*time.Second), 30*time.Second)
	err := l.prepare(quiet)
	signal(l.w.lineTried)
	if err != nil {
		return err
	}
	wait, cancel := context.WithTimeout(l.w.ctx, min(quiet, time.Until(l.doubts.dueBy(end))))
	defer cancel()
	note, err := l.conn.Conn().WaitForNotification(wait)
	if note != nil {
		l.heard = time.Now()
		if note.Channel == revokedChannel {
			l.doubts.noteNotice(note.Payload)
		} else {
			l.w.wake(note.Payload)
		}
	}
	if errors.Is(err, context.DeadlineExceeded) && !l.conn.Conn().IsClosed() {
		return nil
	}
	return err
}

// prepare connects and starts to listen. If that is done, it tells a quiet connection from a half-open one.
func (l *line) prepare(quiet time.Duration) error {
	w := l.w
	ctx, cancel := context.WithTimeout(w.ctx, w.conns.leaseTimeout)
	defer cancel()
	if err := l.open(ctx); err != nil {
		return err
	}
	switch {
	case !isDirect(l.conn.Conn()):
		// In transaction mode LISTEN would stay behind on a server connection, and
		// its notifications would pile up in other clients.
		if !l.toldPooler {
			l.toldPooler = true
			w.cfg.Logger.Info("fenceq: connected through a pooler, so polling instead of LISTEN", "poll", w.cfg.Poll)
		}
	case !l.listening:
		if _, err := l.conn.Exec(ctx, "LISTEN fenceq; LISTEN "+revokedChannel); err != nil {
			return err
		}
		l.listening, l.heard = true, time.Now()
		// For what was announced while nobody listened:
		l.doubts.noteListening()
		for _, q := range w.queues {
			signal(q.wake)
		}
	case time.Since(l.heard) >= quiet:
		ping, cancel := context.WithTimeout(ctx, quiet)
		defer cancel()
		l.heard = time.Now()
		return l.conn.Ping(ping)
	}
	return nil
}
