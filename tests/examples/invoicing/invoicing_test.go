package main

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/internal/testkit/testsmtp"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestAMonthIsInvoicedOnceThroughARestartABounceAndALostAnswer(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	pool := testdb.New(t)
	url := pool.Config().ConnString()
	holds := func(condition string) (is bool) {
		t.Helper()
		require.NoError(t, pool.QueryRow(ctx, "SELECT "+condition).Scan(&is), condition)
		return is
	}
	await := func(condition string) {
		t.Helper()
		for !holds(condition) {
			time.Sleep(10 * time.Millisecond)
		}
	}
	server := testsmtp.Start(t, func(command, to string, conn net.Conn) error {
		switch command + " " + to {
		case "RCPT customer3@example.org":
			return &smtp.SMTPError{Code: 550, Message: "no such mailbox"}
		case "DATA customer7@example.org":
			return conn.Close()
		}
		return nil
	})

	// While the gate holds its lock, each invoice that starts stays running.
	_, err := pool.Exec(ctx, tables)
	require.NoError(t, err)
	_, err = pool.Exec(ctx, `ALTER TABLE invoices ADD CHECK (pg_advisory_xact_lock_shared(1)::text = '')`)
	require.NoError(t, err)
	gate := testdb.Connect(t, url)
	_, err = gate.Exec(ctx, `SELECT pg_advisory_lock(1)`)
	require.NoError(t, err)

	first, interrupt := context.WithCancel(ctx)
	defer interrupt()
	stopped := make(chan error, 1)
	go func() { stopped <- run(first, url+"&pool_max_conns=8", "2026-11", server.Addr, io.Discard) }()
	await(`count(*) >= 4 FROM fenceq.jobs WHERE kind = 'make_invoice' AND state = 'running'`)
	assert.True(t, holds(`count(*) = 0 FROM fenceq.claim_jobs('another worker', 'invoices')`))
	assert.True(t, holds(`array_agg(concurrency_key ORDER BY concurrency_key) = '{north,north,south,south}'
		FROM fenceq.jobs WHERE kind = 'make_invoice' AND state = 'running'`))
	require.NoError(t, gate.Close(ctx))

	await(`count(*) = 11 FROM fenceq.jobs WHERE kind = 'mail_invoice' AND state IN ('done', 'failed', 'uncertain')`)
	await(`state = 'waiting' FROM fenceq.jobs WHERE kind = 'bill_month'`) // one email is in doubt
	interrupt()
	require.Error(t, <-stopped)
	assert.True(t, holds(`fenceq.resolve_delivery(mail_job, delivered => true) FROM invoices WHERE customer = 7`))

	var out strings.Builder
	require.NoError(t, run(ctx, url, "2026-11", server.Addr, &out))
	assert.Equal(t, "2026-11: 12 customers, 11 invoices for 660.00, 10 emailed\n", out.String())
	assert.True(t, holds(`count(*) = 12 FROM fenceq.jobs WHERE kind = 'make_invoice'`))
	bodies := map[string]string{}
	for _, msg := range server.Messages() {
		body, err := io.ReadAll(msg.Body)
		require.NoError(t, err)
		require.NotContains(t, bodies, msg.Header.Get("To"))
		bodies[msg.Header.Get("To")] = string(body)
	}
	assert.Len(t, bodies, 10)
	assert.Contains(t, bodies["<customer7@example.org>"], "Amount due: 70.00")
}
