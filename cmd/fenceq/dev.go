package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/schema"
)

func init() { register(devCommand) }

func devCommand() *cobra.Command {
	var ui uiServer
	var options localpg.Options
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a local PostgreSQL and the dashboard, for development",
		Long: `Start a PostgreSQL on loopback from this machine's binaries, install or upgrade
the schema, print the URL to export, and serve the dashboard until Ctrl-C.
If that PostgreSQL ends, so does the command, with exit code 1.

The data stays in --dir, and the URL stays the same from one run to the next.
No other database is touched. To start afresh, remove that folder.`,
		Example: `  fenceq dev
  fenceq dev --dir .fenceq --port 15433 --listen 127.0.0.1:8433`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			switch {
			case cmd.Flags().Changed(databaseURLFlag):
				return usageErrorf("dev starts a database of its own, and takes no --%s: use fenceq ui", databaseURLFlag)
			case options.Dir == "":
				return usageErrorf("--dir is empty: name a folder for the data")
			case options.Port < 0 || options.Port > 65535:
				return usageErrorf("--port must be from 0 to 65535")
			}
			listener, err := ui.listen()
			if err != nil {
				return err
			}
			defer listener.Close()

			localpg.ClearEnv()
			server, err := localpg.Start(cmd.Context(), options)
			if err != nil {
				return err
			}
			defer func() { err = errors.Join(err, server.Stop()) }()
			pool, err := pgxpool.New(cmd.Context(), server.URL())
			if err != nil {
				return err
			}
			defer pool.Close()
			if err := schema.Migrate(cmd.Context(), pool); err != nil {
				return err
			}
			cmd.PrintErrf("PostgreSQL is running, with its data in %s. In another terminal:\n", server.Dir())
			fmt.Fprintf(cmd.OutOrStdout(), "export DATABASE_URL='%s'\n", server.URL())
			return serveWhileUp(cmd, &ui, listener, pool, server)
		},
	}
	cmd.Flags().StringVar(&options.Dir, "dir", devDir(), "the `folder` that keeps the database")
	cmd.Flags().IntVar(&options.Port, "port", 15432, "PostgreSQL's port; 0 picks a free one")
	ui.addFlags(cmd)
	return service(cmd)
}

// serveWhileUp serves the dashboard until the command is stopped, or fails when the server ends.
func serveWhileUp(cmd *cobra.Command, ui *uiServer, listener net.Listener, pool *pgxpool.Pool, server *localpg.Server) error {
	both, ctx := errgroup.WithContext(cmd.Context())
	both.Go(func() error { return ui.serve(ctx, cmd, listener, pool) })
	both.Go(func() error { return server.Watch(ctx) })
	return both.Wait()
}

func devDir() string {
	if os.Geteuid() == 0 {
		return "/var/lib/fenceq-dev" // the server runs as another user, who cannot enter root's home
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_DATA_HOME"), filepath.Join(home, ".local", "share")), "fenceq", "dev")
}
