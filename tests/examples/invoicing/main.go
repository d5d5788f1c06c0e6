// Invoicing bills a month's customers, emails their invoices and prints a summary.
// It can be stopped at any point and run again. See docs/invoicing.md.
package main

import (
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/signal"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/wneessen/go-mail"
	"golang.org/x/sync/errgroup"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/schema"
)

//go:embed schema.sql
var tables string

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: DATABASE_URL=... invoicing YYYY-MM SMTP_HOST:PORT")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := run(ctx, os.Getenv("DATABASE_URL"), os.Args[1], os.Args[2], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, databaseURL, month, smtpAddr string, out io.Writer) error {
	if _, err := time.Parse("2006-01", month); err != nil {
		return fmt.Errorf("the month must be YYYY-MM: %w", err)
	}
	client, err := mailClient(smtpAddr)
	if err != nil {
		return fmt.Errorf("the mail server must be HOST:PORT: %w", err)
	}
	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := schema.Migrate(ctx, pool); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, tables); err != nil {
		return err
	}
	if _, err := BillMonth.Enqueue(ctx, pool, month, jobs.Unique(month)); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	working, stop := context.WithCancel(ctx)
	group.Go(func() error { return jobs.Run(working, pool, jobs.Config{}, handlers(pool, client)...) })
	group.Go(func() error {
		defer stop()
		return printSummary(ctx, pool, month, out)
	})
	return group.Wait()
}

func mailClient(addr string) (*mail.Client, error) {
	host, digits, err := net.SplitHostPort(addr)
	if err != nil {
		return nil, err
	}
	port, err := strconv.Atoi(digits)
	if err != nil {
		return nil, err
	}
	// Enough for a mail catcher. For a real server, drop the TLS policy and add credentials.
	return mail.NewClient(host, mail.WithPort(port), mail.WithTLSPolicy(mail.TLSOpportunistic))
}

func printSummary(ctx context.Context, pool *pgxpool.Pool, month string, out io.Writer) error {
	for ; ; time.Sleep(100 * time.Millisecond) {
		var report string
		err := pool.QueryRow(ctx, `SELECT report FROM summaries WHERE month = $1`, month).Scan(&report)
		if err == nil {
			_, err = fmt.Fprintln(out, report)
		}
		if !errors.Is(err, pgx.ErrNoRows) {
			return err
		}
	}
}
