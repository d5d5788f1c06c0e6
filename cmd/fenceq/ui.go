package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/spf13/cobra"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

func init() { register(uiCommand) }

func uiCommand() *cobra.Command {
	var ui uiServer
	cmd := &cobra.Command{
		Use:   "ui",
		Short: "Serve the dashboard, /metrics and /healthz",
		Long: `Serve the dashboard, Prometheus metrics at /metrics, and /healthz.

On a loopback address it needs no password, and answers only requests for a
loopback name. Any other address needs FENCEQ_UI_PASSWORD. The user name is
FENCEQ_UI_USER, else fenceq. It speaks plain HTTP, so put TLS in front of it.

The pages show and do what the database role may: monitor access hides payloads,
and only operator access can change anything. --read-only still shows payloads.
With a password, the user name goes into the record of operators' actions.`,
		Example: `  fenceq ui
  FENCEQ_UI_PASSWORD=... fenceq ui --listen :8080 --read-only`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			listener, err := ui.listen()
			if err != nil {
				return err
			}
			defer listener.Close()
			pool, err := connect(cmd)
			if err != nil {
				return err
			}
			defer pool.Close()
			if _, err := db.New(pool).DescribeSession(cmd.Context()); err != nil {
				return err
			}
			return ui.serve(cmd.Context(), cmd, listener, pool)
		},
	}
	ui.addFlags(cmd)
	return service(cmd)
}

type uiServer struct {
	address  string
	readOnly bool
	password string
}

func (ui *uiServer) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&ui.address, "listen", "127.0.0.1:8432", "the dashboard's `address`, as HOST:PORT")
	cmd.Flags().BoolVar(&ui.readOnly, "read-only", false, "hide the dashboard's buttons and refuse every change; it still shows payloads")
}

// listen resolves the address first, so that nothing is opened to a network without a password.
func (ui *uiServer) listen() (net.Listener, error) {
	address, err := net.ResolveTCPAddr("tcp", ui.address)
	if err != nil {
		return nil, usageErrorf("bad --listen: %w", err)
	}
	ui.password = os.Getenv("FENCEQ_UI_PASSWORD")
	if !address.IP.IsLoopback() && ui.password == "" {
		return nil, usageErrorf("--listen %q can be reached from other machines: set FENCEQ_UI_PASSWORD, or listen on 127.0.0.1", ui.address)
	}
	listener, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: choose another address with --listen", err)
	}
	return listener, nil
}

// serve answers requests until ctx ends.
func (ui *uiServer) serve(ctx context.Context, cmd *cobra.Command, listener net.Listener, pool *pgxpool.Pool) error {
	logger := slog.New(slog.NewTextHandler(cmd.ErrOrStderr(), nil))
	mux := http.NewServeMux()
	mux.Handle("/", ui.guard(dashboard.New(pool, dashboard.Config{ReadOnly: ui.readOnly, Logger: logger})))
	mux.Handle("/metrics", ui.guard(dashboard.Metrics(pool)))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, r *http.Request) { // open to probes, so it tells nothing
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		if _, err := db.New(pool).DescribeSession(ctx); err != nil {
			logger.Error("health check failed", "error", err)
			http.Error(w, "unavailable", http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	})
	server := &http.Server{
		Handler: mux, ReadTimeout: 30 * time.Second, WriteTimeout: time.Minute, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelError),
	}
	defer server.Close()

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	if ui.readOnly {
		cmd.PrintErrln("Read-only pages still show payloads. To hide them, connect as a role with only monitor access.")
	}
	cmd.PrintErrf("The dashboard is at http://%s/\n", listener.Addr())
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
		defer cancel()
		_ = server.Shutdown(ctx) // Close ends what is left
		return nil
	}
}

// guard asks for the password. With none, it checks the Host header instead:
// another site can point its own name at this machine, and so read these pages.
func (ui *uiServer) guard(next http.Handler) http.Handler {
	want := sha256.Sum256([]byte(cmp.Or(os.Getenv("FENCEQ_UI_USER"), "fenceq") + ":" + ui.password))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		got := sha256.Sum256([]byte(user + ":" + password))
		host := (&url.URL{Host: r.Host}).Hostname()
		switch {
		case ui.password != "" && subtle.ConstantTimeCompare(got[:], want[:]) != 1:
			w.Header().Set("WWW-Authenticate", `Basic realm="fenceq", charset="UTF-8"`)
			http.Error(w, "this dashboard needs a user name and a password", http.StatusUnauthorized)
		case ui.password == "" && !strings.EqualFold(host, "localhost") && !net.ParseIP(host).IsLoopback():
			http.Error(w, "this dashboard answers only as localhost; to reach it by another name, set FENCEQ_UI_PASSWORD", http.StatusForbidden)
		case ui.password != "":
			next.ServeHTTP(w, dashboard.WithActor(r, user))
		default: // no name has been checked
			next.ServeHTTP(w, r)
		}
	})
}
