package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"
)

// This file is the child's side for the systems written in Go.
// graphile/child.js plays the same roles in Node.

const (
	poolSize     = 32
	batchSize    = 10_000
	insertEffect = "INSERT INTO effects (job_id) VALUES ($1)"
)

// payload is every job's args: 60 bytes of JSON.
type payload struct {
	Order int    `json:"order"`
	Email string `json:"email"`
	Note  string `json:"note"`
}

var args = payload{Order: 1234567, Email: "someone@example.com", Note: "abc"}

// A client is one system's public API.
type client interface {
	migrate(ctx context.Context) error
	enqueue(ctx context.Context) error
	enqueueMany(ctx context.Context, n int) error
	// work runs jobs until ctx is done, and then stops gracefully.
	work(ctx context.Context, h handler) error
}

// A handler runs one job. If it calls write, that inserts a row into effects
// and finishes the job in one transaction, even if the job's context is cancelled.
type handler func(write func() error) error

// A child is a process that carries out one order.
type child struct {
	order
	client
	proceed chan struct{} // one value for each line on standard input
}

func runChild(encoded string) error {
	c := child{proceed: make(chan struct{})}
	if err := json.Unmarshal([]byte(encoded), &c.order); err != nil {
		return err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	go func() {
		defer stop()
		for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
			c.proceed <- struct{}{}
		}
	}()

	config, err := pgxpool.ParseConfig(c.URL)
	if err != nil {
		return err
	}
	config.MaxConns = poolSize
	pool, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return err
	}
	defer pool.Close()
	if c.client, err = newClient(c.order, pool); err != nil {
		return err
	}
	if c.Role == "single" || c.Write || c.Flow == stepsFlow {
		if err := fill(ctx, pool); err != nil {
			return err
		}
	}
	if c.Profile != "" {
		file, err := os.Create(c.Profile)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	emit(event{})
	if err := c.awaitLine(ctx); err != nil {
		return err
	}
	if err := c.play(ctx); err != nil {
		return err
	}
	<-ctx.Done() // stay, so that the parent can read this process's CPU time and memory
	return nil
}

// fill opens all of a pool's connections, to keep that out of a short measurement.
func fill(ctx context.Context, pool *pgxpool.Pool) error {
	for range poolSize {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
	}
	return nil
}

func newClient(o order, pool *pgxpool.Pool) (client, error) {
	switch o.System {
	case "river":
		return newRiver(o, pool)
	case "dbos":
		return newDBOS(o, pool)
	}
	return newFlowClient(fenceqClient{o, pool}), nil
}

func emit(e event) {
	_ = json.NewEncoder(os.Stdout).Encode(e) // if the parent is gone, the end of input stops this process
}

func (c child) awaitLine(ctx context.Context) error {
	select {
	case <-c.proceed:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c child) play(ctx context.Context) error {
	switch c.Role {
	case "migrate":
		return c.migrateOnce(ctx)
	case "bulk":
		return c.bulk(ctx)
	case "single":
		return c.single(ctx)
	case "paced":
		return c.paced(ctx)
	case "work":
		return c.count(ctx)
	case "latency":
		return c.latency(ctx)
	case "stale", "successor":
		return c.contend(ctx)
	}
	return fmt.Errorf("unknown role %q", c.Role)
}

func (c child) migrateOnce(ctx context.Context) error {
	if err := c.migrate(ctx); err != nil {
		return err
	}
	emit(event{})
	return nil
}

func (c child) bulk(ctx context.Context) error {
	for left := c.Jobs; left > 0; left -= batchSize {
		if err := c.enqueueMany(ctx, min(left, batchSize)); err != nil {
			return err
		}
	}
	emit(event{Jobs: c.Jobs})
	return nil
}

// single enqueues one job at a time from each connection of the pool.
func (c child) single(ctx context.Context) error {
	var enqueued atomic.Int64
	var tasks errgroup.Group
	end := time.Now().Add(c.Duration)
	for range poolSize {
		tasks.Go(func() error {
			for time.Now().Before(end) {
				if err := c.enqueue(ctx); err != nil {
					return err
				}
				enqueued.Add(1)
			}
			return nil
		})
	}
	if err := tasks.Wait(); err != nil {
		return err
	}
	emit(event{Jobs: int(enqueued.Load())})
	return nil
}

// paced spreads its jobs evenly over its duration, in small batches.
func (c child) paced(ctx context.Context) error {
	const batch = 50
	start := time.Now()
	for sent := 0; sent < c.Jobs; sent += batch {
		time.Sleep(time.Until(start.Add(c.Duration / time.Duration(c.Jobs) * time.Duration(sent))))
		if err := c.enqueueMany(ctx, min(batch, c.Jobs-sent)); err != nil {
			return err
		}
	}
	emit(event{Jobs: c.Jobs})
	return nil
}

// count works jobs, and reports how many handlers have returned as it goes.
func (c child) count(ctx context.Context) error {
	var handled atomic.Int64
	stopped := make(chan error)
	go func() {
		stopped <- c.work(ctx, func(write func() error) error {
			defer handled.Add(1)
			if c.Write {
				return write()
			}
			return nil
		})
	}()
	for tick := time.Tick(10 * time.Millisecond); ; {
		select {
		case <-tick:
			emit(event{Handled: new(handled.Load())})
		case err := <-stopped:
			emit(event{Handled: new(handled.Load())})
			return err
		}
	}
}

// latency times one job after another from the enqueue call to its handler.
func (c child) latency(ctx context.Context) error {
	started := make(chan time.Time, 1)
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error {
		return c.work(ctx, func(func() error) error {
			started <- time.Now()
			return nil
		})
	})
	tasks.Go(func() error {
		var millis []float64
		for range c.Jobs {
			time.Sleep(5*time.Millisecond + rand.N(5*time.Millisecond)) // uneven, to stay out of step with any poll
			start := time.Now()
			if err := c.enqueue(ctx); err != nil {
				return err
			}
			select {
			case at := <-started:
				millis = append(millis, at.Sub(start).Seconds()*1000)
			case <-ctx.Done():
				return errors.New("stopped while waiting for a job to start")
			}
		}
		emit(event{Millis: millis})
		return nil
	})
	return tasks.Wait()
}

// contend reports that it has a job, waits for the word, and tries to write.
func (c child) contend(ctx context.Context) error {
	return c.work(ctx, func(write func() error) error {
		emit(event{})
		if err := c.awaitLine(ctx); err != nil {
			return err
		}
		err := write()
		if err != nil {
			emit(event{Refusal: err.Error()})
		} else {
			emit(event{})
		}
		return err
	})
}
