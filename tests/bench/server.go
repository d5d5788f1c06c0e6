package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/fenceq/fenceq/internal/localpg"
)

// settings are the server's for every system. The rest are PostgreSQL's defaults.
var settings = map[string]string{
	"fsync":              "on",
	"synchronous_commit": "on",
	"shared_buffers":     "1GB",
	"min_wal_size":       "1GB",
	"max_wal_size":       "8GB",
	"max_connections":    "200",
}

// appRole owns nothing, and has only the rights that the fixtures grant to it.
const appRole = "app"

// A bench is the server that all trials share.
type bench struct {
	options
	server      *localpg.Server
	pid         int
	admin       *pgx.Conn
	appPassword string
	setup       setup
	built       map[string]error // how building each template went
}

func startBench(ctx context.Context, o options) (*bench, error) {
	localpg.ClearEnv()
	server, err := localpg.Start(ctx, localpg.Options{Durable: true, Settings: settings})
	if err != nil {
		return nil, err
	}
	b := &bench{options: o, server: server, appPassword: rand.Text(), built: map[string]error{}}
	if err := b.prepare(ctx); err != nil {
		b.stop()
		return nil, err
	}
	return b, nil
}

func (b *bench) prepare(ctx context.Context) error {
	pidFile, err := os.ReadFile(filepath.Join(b.server.DataDir(), "postmaster.pid"))
	if err != nil {
		return err
	}
	if _, err := fmt.Sscan(string(pidFile), &b.pid); err != nil {
		return err
	}
	if b.admin, err = pgx.Connect(ctx, b.server.URL()); err != nil {
		return err
	}
	if _, err := b.admin.Exec(ctx, "CREATE ROLE "+appRole+" LOGIN PASSWORD '"+b.appPassword+"'"); err != nil {
		return err
	}
	b.setup = b.describe()
	// A new WAL file costs more than a reused one, which would count against whoever ran first.
	_, err = b.admin.Exec(ctx, "SELECT pg_logical_emit_message(false, '', ''), pg_switch_wal() FROM generate_series(1, $1::int)", min(64, int(64*b.scale)))
	return err
}

func (b *bench) appURL(database string) string {
	return fmt.Sprintf("postgres://%s:%s@127.0.0.1:%d/%s?sslmode=disable", appRole, b.appPassword, b.server.Port(), database)
}

func (b *bench) stop() {
	if err := b.server.Stop(); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
	}
}

func (b *bench) postgresVersion() string {
	version, _, _ := strings.Cut(b.admin.PgConn().ParameterStatus("server_version"), " ")
	return version
}

func (b *bench) createDatabase(ctx context.Context, name, template string) error {
	sql := fmt.Sprintf("CREATE DATABASE %s TEMPLATE %s", name, template)
	if !strings.HasPrefix(b.postgresVersion(), "14") {
		sql += " STRATEGY FILE_COPY" // the default writes the whole template to the WAL
	}
	_, err := b.admin.Exec(ctx, sql)
	return err
}

func (b *bench) describe() setup {
	hardware := fmt.Sprintf("%d cores of %s, %s", runtime.NumCPU(), cmp.Or(procField("/proc/cpuinfo", "model name"), runtime.GOARCH), runtime.GOOS)
	if total := procBytes("/proc/meminfo", "MemTotal"); total > 0 {
		hardware += fmt.Sprintf(", %.0f GiB of memory", total/(1<<30))
	}
	versions := []string{"PostgreSQL " + b.postgresVersion(), "Go " + strings.TrimPrefix(runtime.Version(), "go")}
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, module := range build.Deps {
			switch module.Path {
			case "github.com/riverqueue/river":
				versions = append(versions, "River "+strings.TrimPrefix(module.Version, "v"))
			case "github.com/dbos-inc/dbos-transact-golang":
				versions = append(versions, "DBOS for Go "+strings.TrimPrefix(module.Version, "v"))
			}
		}
	}
	var graphile struct{ Version string }
	if text, err := os.ReadFile("graphile/node_modules/graphile-worker/package.json"); err == nil && json.Unmarshal(text, &graphile) == nil {
		node, _ := exec.Command("node", "--version").Output()
		versions = append(versions, "Graphile Worker "+graphile.Version+" on Node "+strings.Trim(string(node), "v\n"))
	}
	var set []string
	for _, name := range slices.Sorted(maps.Keys(settings)) {
		set = append(set, "`"+name+"="+settings[name]+"`")
	}
	return setup{hardware + ", shared by server and clients", strings.Join(versions, ", "), strings.Join(set, ", "), b.scale}
}
