package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func TestTheWorkerWritesOneInvoiceAndExits(t *testing.T) {
	pool := testdb.New(t)
	testdb.Exec(t, pool, `CREATE TABLE invoices (order_id int, written_by text)`)
	testdb.Exec(t, pool, `SELECT fenceq.enqueue_job('invoice', '{"order": 3}')`)
	t.Setenv("DATABASE_URL", pool.Config().ConnString())

	main()

	assert.Equal(t, "{\"(3,Go)\"}", testdb.Get[string](t, pool, `SELECT array_agg(i)::text FROM invoices i`))
	assert.Equal(t, "done", testdb.Get[string](t, pool, `SELECT state FROM fenceq.jobs`))
}
