package command_test

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestTheCommandIgnoresTheDatabasesEncodingAndStyles(t *testing.T) {
	t.Parallel()
	server := testdb.Server(t)
	admin := testdb.Open(t, server.URL())
	testdb.Exec(t, admin, "CREATE DATABASE latin TEMPLATE template0 ENCODING LATIN1")
	for _, setting := range []string{"DateStyle = German", "IntervalStyle = iso_8601", "standard_conforming_strings = off", "search_path = ''"} {
		testdb.Exec(t, admin, "ALTER DATABASE latin SET "+setting)
	}
	url := server.DatabaseURL("latin")
	sh := shell{t: t}.with("DATABASE_URL=" + url + "&default_query_exec_mode=simple_protocol")
	sh.ok("migrate")
	sh.enqueue("grüßen", `{"name": "Zoë"}`)
	assert.Equal(t, "grüßen Zoë", testdb.Get[string](t, testdb.Open(t, url+"&client_encoding=UTF8"),
		"SELECT kind || ' ' || (args->>'name') FROM fenceq.jobs"))
	assert.Contains(t, sh.ok("show", "1").stdout, "Zoë")
	sh.ok("queues")
}
