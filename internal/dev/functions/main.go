// Command functions writes the migration that takes the released functions and views to those
// in schema/functions. `make generate` runs it.
//
//	go run ./internal/dev/functions schema
//
// It lets PostgreSQL do the parsing. On a throwaway server it applies every other migration and
// reads the catalog, then builds the sources from nothing and reads the catalog again. Up holds
// the source of whatever differs, and Down holds what the catalog said before.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing/fstest"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/pressly/goose/v3"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/migrate"
)

// released is the last migration of the latest release. It and those before it never change.
const released = 18

const suffix = "_functions.sql"

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: functions SCHEMA_FOLDER")
	}
	if err := run(context.Background(), os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, dir string) (err error) {
	sources, err := readSources(os.DirFS(filepath.Join(dir, "functions")))
	if err != nil {
		return err
	}
	kept, stale, last, err := readMigrations(os.DirFS(dir))
	if err != nil {
		return err
	}

	localpg.ClearEnv()
	server, err := localpg.Start(ctx, localpg.Options{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.Stop()) }()
	pool, err := pgxpool.New(ctx, server.URL())
	if err != nil {
		return err
	}
	defer pool.Close()
	if _, err := migrate.Up(ctx, pool, kept); err != nil {
		return err
	}
	steps, err := readDataSteps(os.DirFS(filepath.Join(dir, "functions")))
	if err != nil {
		return err
	}
	// Just after a release, a new version number alone is no reason for a migration.
	var text string
	if last == released {
		text, err = generate(ctx, pool, withManifest(sources, last), steps)
	}
	if err == nil && (last > released || text != "") {
		text, err = generate(ctx, pool, withManifest(sources, last+1), steps)
	}
	if err != nil {
		return err
	}

	for _, name := range stale {
		if err := os.Remove(filepath.Join(dir, name)); err != nil {
			return err
		}
	}
	if text == "" {
		return nil
	}
	return os.WriteFile(filepath.Join(dir, fmt.Sprintf("%05d%s", last+1, suffix)), []byte(text), 0o644)
}

// readMigrations sorts the migrations into those that stay, and the names of those that an
// earlier run wrote. last is the highest version that stays.
func readMigrations(dir fs.FS) (kept fstest.MapFS, stale []string, last int64, err error) {
	names, err := fs.Glob(dir, "*.sql")
	if err != nil {
		return nil, nil, 0, err
	}
	kept = fstest.MapFS{}
	for _, name := range names {
		version, err := goose.NumericComponent(name)
		if err != nil {
			return nil, nil, 0, fmt.Errorf("%s: %w", name, err)
		}
		if version > released && strings.HasSuffix(name, suffix) {
			stale = append(stale, name)
			continue
		}
		text, err := fs.ReadFile(dir, name)
		if err != nil {
			return nil, nil, 0, err
		}
		kept[name] = &fstest.MapFile{Data: text}
		last = max(last, version)
	}
	return kept, stale, last, nil
}
