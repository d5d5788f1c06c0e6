// Package session keeps a server's, a database's or a role's settings from changing
// what Go sends and reads. [Configure] is for connections that fenceq opens, and
// [Borrow] for those that a user hands in.
package session

import (
	"context"
	"maps"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// startup is what pgx takes for granted. PgBouncer tracks these for each client.
var startup = map[string]string{
	"client_encoding":             "UTF8",
	"datestyle":                   "ISO",
	"standard_conforming_strings": "on",
}

// later is what a pooler may refuse at the start. It would pass a SET on to other
// clients, so this applies only if $1, the pid that the connection reported, is the server's.
const later = `
	SELECT pg_catalog.set_config('IntervalStyle', 'postgres', false),
	       pg_catalog.set_config('idle_session_timeout', '0', false)
	WHERE pg_catalog.pg_backend_pid() = $1::bigint`

// Configure sets up a pool of fenceq's own. name is its application_name, unless the user has set one.
func Configure(cfg *pgxpool.Config, name string) {
	params := cfg.ConnConfig.RuntimeParams
	maps.DeleteFunc(params, func(key, _ string) bool { return startup[strings.ToLower(key)] != "" })
	maps.Copy(params, startup)
	if params["application_name"] == "" && !strings.Contains(params["options"], "application_name") {
		params["application_name"] = name
	}

	usersHook := cfg.AfterConnect
	cfg.AfterConnect = func(ctx context.Context, conn *pgx.Conn) error {
		if usersHook != nil {
			if err := usersHook(ctx, conn); err != nil {
				return err
			}
		}
		_, err := conn.Exec(ctx, later, pgx.QueryExecModeExec, int64(conn.PgConn().PID()))
		return err
	}
}
