package main

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/internal/pgerr"
	"github.com/fenceq/fenceq/internal/session"
)

const databaseURLFlag = "database-url"

// connect opens a pool on the database that the user chose, and checks that it
// answers. The caller closes the pool.
func connect(cmd *cobra.Command) (*pgxpool.Pool, error) {
	pool, err := openPool(cmd)
	if err != nil {
		return nil, err
	}
	if err := pool.Ping(cmd.Context()); err != nil {
		pool.Close()
		if pool.Config().ConnString() == "" {
			err = fmt.Errorf("%w\nChoose a database with --database-url, DATABASE_URL or the PG* variables", err)
		}
		return nil, err
	}
	return pool, nil
}

// openPool is connect without the check.
func openPool(cmd *cobra.Command) (*pgxpool.Pool, error) {
	url, err := cmd.Flags().GetString(databaseURLFlag)
	if err != nil {
		return nil, err
	}
	if url == "" && cmd.Flags().Changed(databaseURLFlag) {
		// Most likely an unset shell variable: falling back would pick another database.
		return nil, usageErrorf("--%s is empty", databaseURLFlag)
	}
	url = cmp.Or(url, os.Getenv("DATABASE_URL"))

	config, err := poolConfig(strings.TrimSpace(url))
	if err != nil {
		return nil, usageErrorf("bad connection settings: %w", err)
	}
	return pgxpool.NewWithConfig(cmd.Context(), config)
}

var (
	anyScheme      = regexp.MustCompile(`^[^=\s]*://`)
	postgresScheme = regexp.MustCompile(`^postgres(ql)?://`)
	// An @ after the one that ends the password, or after a slash, and before any parameter.
	strayAt = regexp.MustCompile(`^[a-z]+://[^@/]*[@/][^?]*(\?[^=]*)?@`)
)

// poolConfig parses a URL or a keyword string. Its errors never quote either,
// because nobody can tell which part of a malformed one is the password.
func poolConfig(url string) (*pgxpool.Config, error) {
	if anyScheme.MatchString(url) && !postgresScheme.MatchString(url) {
		return nil, errors.New("the URL must start with postgres:// or postgresql://")
	}
	if strayAt.MatchString(url) {
		return nil, errors.New("in the URL's user, password and database, write @ as %40 and / as %2F")
	}
	config, err := pgxpool.ParseConfig(url)
	if err != nil {
		return nil, withoutSecrets(err)
	}

	conn := config.ConnConfig
	if !strings.Contains(url, "default_query_exec_mode") {
		// Unlike pgx's default, this names no statement, so it works behind a transaction pooler.
		conn.DefaultQueryExecMode = pgx.QueryExecModeCacheDescribe
	}
	conn.ConnectTimeout = cmp.Or(conn.ConnectTimeout, 10*time.Second)
	session.Configure(config, "fenceq")
	return config, nil
}

// withoutSecrets keeps the reason of a parse error and drops the text it quotes.
func withoutSecrets(err error) error {
	parse, ok := errors.AsType[*pgconn.ParseConfigError](err)
	if !ok {
		return errors.New("they do not parse")
	}
	if file, ok := errors.AsType[*fs.PathError](err); ok {
		return file
	}
	bare := *parse
	bare.ConnString = ""
	_, reason, _ := strings.Cut(bare.Error(), ": ")
	reason, _, _ = strings.Cut(reason, " (")
	return errors.New(reason)
}

// explain adds what to do next to the errors that every subcommand can meet.
func explain(err error) error {
	message := pgerr.Server(err).Message
	if !strings.Contains(message, "fenceq") || strings.Contains(err.Error(), "fenceq migrate") {
		return err
	}
	switch {
	case pgerr.NoSchema(err):
		return errors.New("this database has no fenceq schema: run fenceq migrate")
	case pgerr.NotMigrated(err):
		return fmt.Errorf("the fenceq schema is missing or too old: run fenceq migrate (%s)", message)
	}
	return err
}
