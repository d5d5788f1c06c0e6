// Package testdb gives each test a PostgreSQL database of its own.
//
//	func TestMain(m *testing.M) { testdb.Main(m) }
//
//	func TestSomething(t *testing.T) {
//		t.Parallel()
//		pool := testdb.New(t)
//	}
//
// A test binary shares one throwaway server, started on first use. Roles belong
// to the server and not to a database, so make them with Role.
package testdb

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/schema"
)

// patience bounds every wait. It is generous because tests must pass on a loaded machine.
const patience = time.Minute

var (
	inMain bool
	serial atomic.Int64

	exitMu sync.Mutex
	atExit []func() error
)

// Main runs the tests, then stops the shared server. Call it from TestMain. It
// first removes DATABASE_URL and PG* from the environment.
func Main(m *testing.M) {
	localpg.ClearEnv()
	inMain = true
	code := m.Run()
	for _, fn := range atExit {
		if err := fn(); err != nil {
			fmt.Fprintln(os.Stderr, "testdb:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func onExit(fn func() error) {
	if !inMain {
		panic("testdb: TestMain must call testdb.Main")
	}
	exitMu.Lock()
	defer exitMu.Unlock()
	atExit = append(atExit, fn)
}

var shared = sync.OnceValues(func() (*localpg.Server, error) {
	server, err := localpg.Start(context.Background(), localpg.Options{})
	if err == nil {
		onExit(server.Stop)
	}
	return server, err
})

var template = sync.OnceValues(func() (string, error) {
	name, err := create("template0")
	if err != nil {
		return "", err
	}
	server, _ := shared()
	return name, install(server.DatabaseURL(name))
})

// install migrates a database, then applies the SQL file that FENCEQ_TEST_PATCH
// names, which lets a mutation run break a function and see a test fail.
// With FENCEQ_TEST_PUBLICATION set, it also publishes all tables, as change data capture does.
func install(url string) error {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()
	if err := schema.Migrate(ctx, pool); err != nil {
		return err
	}
	if os.Getenv("FENCEQ_TEST_PUBLICATION") != "" {
		if _, err := pool.Exec(ctx, "CREATE PUBLICATION whole_suite FOR ALL TABLES"); err != nil {
			return err
		}
	}
	if path := os.Getenv("FENCEQ_TEST_PATCH"); path != "" {
		patch, err := os.ReadFile(path)
		if err == nil {
			_, err = pool.Exec(ctx, string(patch))
		}
		if err != nil {
			return fmt.Errorf("FENCEQ_TEST_PATCH: %w", err)
		}
	}
	return nil
}

// admin runs one statement on the shared server as its superuser.
func admin(sql string) error {
	server, err := shared()
	if err != nil {
		return err
	}
	ctx := context.Background()
	conn, err := pgx.Connect(ctx, server.URL())
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	_, err = conn.Exec(ctx, sql)
	return err
}

func create(from string) (string, error) {
	name := fmt.Sprintf("test_%d", serial.Add(1))
	return name, admin("CREATE DATABASE " + name + " TEMPLATE " + from)
}

func database(t testing.TB, from string) string {
	t.Helper()
	name, err := create(from)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, admin("DROP DATABASE "+name+" WITH (FORCE)")) })
	return Server(t).DatabaseURL(name)
}

// New returns a superuser's pool on a new, migrated database.
// pool.Config().ConnString() is its URL.
func New(t testing.TB) *pgxpool.Pool {
	t.Helper()
	return Open(t, URL(t))
}

// URL returns the superuser's URL of a new, migrated database.
func URL(t testing.TB) string {
	t.Helper()
	from, err := template()
	require.NoError(t, err)
	return database(t, from)
}

// Empty is New without the migrations.
func Empty(t testing.TB) *pgxpool.Pool {
	t.Helper()
	return Open(t, EmptyURL(t))
}

// EmptyURL is URL without the migrations.
func EmptyURL(t testing.TB) string {
	t.Helper()
	return database(t, "template0")
}

// ExampleURL is URL for Example functions, which have no t. It panics on failure.
func ExampleURL() string {
	name, err := template()
	if err == nil {
		name, err = create(name)
	}
	if err != nil {
		panic(err)
	}
	server, _ := shared()
	return server.DatabaseURL(name)
}

// Open returns a pool of up to 16 connections that is closed when the test ends.
func Open(t testing.TB, url string, configure ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	config, err := pgxpool.ParseConfig(url)
	require.NoError(t, err)
	config.MaxConns = 16
	for _, fn := range configure {
		fn(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	require.NoError(t, err)
	t.Cleanup(func() {
		closed := make(chan struct{})
		go func() { pool.Close(); close(closed) }()
		select {
		case <-closed:
		case <-time.After(patience / 2):
			t.Error("testdb: the test never gave back a connection or transaction of its pool")
		}
	})
	return pool
}

// Connect returns a single connection that is closed when the test ends.
func Connect(t testing.TB, url string) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

// Role makes a login role without rights on the shared server. It returns the
// role's name, which needs no quoting, and databaseURL with that role as the user.
func Role(t testing.TB, databaseURL string) (name, roleURL string) {
	t.Helper()
	name, password := fmt.Sprintf("role_%d", serial.Add(1)), rand.Text()
	require.NoError(t, admin("CREATE ROLE "+name+" LOGIN PASSWORD '"+password+"'"))
	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	u.User = url.UserPassword(name, password)
	return name, u.String()
}

// Server returns the shared server, for its Bin and Log. Do not stop it.
func Server(t testing.TB) *localpg.Server {
	t.Helper()
	server, err := shared()
	require.NoError(t, err)
	return server
}

// OwnServer starts a server for this test alone, which may crash and restart it.
// The database at its URL is migrated.
func OwnServer(t testing.TB, opts localpg.Options) *localpg.Server {
	t.Helper()
	server, err := localpg.Start(t.Context(), opts)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, server.Stop()) })
	require.NoError(t, install(server.URL()))
	return server
}

// WaitBlocked waits until the backend pid waits for a lock, and returns pid. With
// pid 0, any backend of pool's database will do. A connection's pid is conn.PgConn().PID().
func WaitBlocked(t testing.TB, pool *pgxpool.Pool, pid uint32) uint32 {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(2 * time.Millisecond) {
		var blocked int32
		require.NoError(t, pool.QueryRow(t.Context(), `
			SELECT coalesce(min(pid), 0) FROM pg_stat_activity
			WHERE datname = current_database() AND $1::int IN (0, pid) AND pg_blocking_pids(pid) <> '{}'`,
			int32(pid)).Scan(&blocked))
		if blocked != 0 {
			return uint32(blocked)
		}
	}
	t.Fatalf("backend %d never waited for a lock", pid)
	return 0
}
