// Package dashboard serves web pages on which to watch and steer a fenceq
// queue, and the queue's figures for Prometheus.
//
// Neither handler authenticates anybody: mount them behind your own login.
// They show and do what the pool's role may, so a role with monitor access gives
// a dashboard without payloads or buttons.
package dashboard

import (
	"bytes"
	"cmp"
	"context"
	"embed"
	"errors"
	"fmt"
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// Config adjusts the dashboard. The zero value works.
type Config struct {
	// ReadOnly hides the buttons and refuses every change.
	ReadOnly bool
	// Logger gets each change and each unexpected error. The default is slog.Default().
	Logger *slog.Logger
	// Actor names the person who sent a request, for the record of operators' actions.
	// If it is nil or returns "", the record has only the database role.
	Actor func(*http.Request) string
}

// New returns the dashboard. Mount it at any path that ends in a slash, with or
// without http.StripPrefix: it reads only the last segment of a path, and all
// its links are relative.
func New(pool *pgxpool.Pool, config Config) http.Handler {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return http.NewCrossOriginProtection().Handler(&handler{pool, config})
}

type handler struct {
	pool *pgxpool.Pool
	Config
}

const (
	requestTimeout = 15 * time.Second
	contentPolicy  = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

//go:embed templates static
var files embed.FS

var templates = template.Must(template.New("").Funcs(formats).ParseFS(files, "templates/*.html"))

// pages maps the last segment of a path to what loads that page.
var pages = map[string]func(context.Context, *db.Queries, *page) error{
	"":          loadOverview,
	"jobs":      loadJobs,
	"job":       loadJob,
	"schedules": loadSchedules,
}

// A page is what a template is given.
type page struct {
	Query    url.Values
	Database string
	Now      time.Time // by the database's clock
	CanAct   bool
	Notice   string
	Refusals []refusal

	template string
	Title    string
	Tab      string
	Live     bool // it refreshes by itself
	Body     any
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	header := w.Header()
	header.Set("Content-Security-Policy", contentPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Set("Referrer-Policy", "same-origin")
	header.Set("Cache-Control", "no-store")

	_, name := path.Split(r.URL.Path)
	asked, _, _ := strings.Cut(r.RequestURI, "?")
	switch {
	case r.Method != http.MethodGet && r.Method != http.MethodHead && r.Method != http.MethodPost:
		header.Set("Allow", "GET, HEAD, POST")
		http.Error(w, "method not allowed", http.StatusMethodNotAllowed)
	case name == "" && asked != "" && !strings.HasSuffix(asked, "/"):
		redirect(w, path.Base(asked)+"/", r.URL.Query()) // relative links need the slash
	case assetVersions[name] != "":
		header.Set("Cache-Control", "private, max-age=31536000, immutable")
		http.ServeFileFS(w, r, files, "static/"+name)
	default:
		h.servePage(w, r, name)
	}
}

func (h *handler) servePage(w http.ResponseWriter, r *http.Request, name string) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	p := &page{Query: r.URL.Query()}
	p.Notice = takeNotice(p.Query)

	load := pages[name]
	if load == nil {
		h.fail(w, r, p, problemf(http.StatusNotFound, "There is no such page."))
		return
	}
	status := http.StatusOK
	if r.Method == http.MethodPost {
		if err := h.change(ctx, w, r, p); err != nil {
			h.fail(w, r, p, err)
			return
		}
		if len(p.Refusals) == 0 {
			redirect(w, name, p.Query)
			return
		}
		status = http.StatusConflict
	}

	q := db.New(h.pool)
	session, err := q.DescribeSession(ctx)
	if err == nil {
		p.Database, p.Now, p.CanAct = session.Database, session.Clock, session.Operator && !h.ReadOnly
		err = load(ctx, q, p)
	}
	if err != nil {
		h.fail(w, r, p, err)
		return
	}
	h.render(w, status, p)
}

// redirect stays relative, which http.Redirect would not: only the browser knows the whole path.
func redirect(w http.ResponseWriter, name string, query url.Values) {
	w.Header().Set("Location", strings.TrimSuffix("./"+name+"?"+query.Encode(), "?"))
	w.WriteHeader(http.StatusSeeOther)
}

func (h *handler) render(w http.ResponseWriter, status int, p *page) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, p.template+".html", p); err != nil {
		h.Logger.Error("fenceq dashboard: render a page", "error", err)
		http.Error(w, "the page could not be rendered", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the client has gone
}

func (h *handler) fail(w http.ResponseWriter, r *http.Request, p *page, err error) {
	known := diagnose(err)
	if known.status >= 500 && r.Context().Err() == nil {
		h.Logger.Error("fenceq dashboard: answer a request", "path", r.URL.Path, "error", err)
	}
	p.template, p.Title, p.Body, p.Live = "error", http.StatusText(known.status), known.message, false
	h.render(w, known.status, p)
}

// A problem is an error that is fit to show.
type problem struct {
	status  int
	message string
}

func (p *problem) Error() string { return p.message }

func problemf(status int, format string, args ...any) *problem {
	return &problem{status, fmt.Sprintf(format, args...)}
}

const seeLog = " The server's log has the cause."

// diagnose keeps other errors from the page, because they can name hosts and users.
func diagnose(err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return problemf(http.StatusGatewayTimeout, "The database did not answer in time.")
	case !ok:
		return problemf(http.StatusServiceUnavailable, "The database cannot be reached."+seeLog)
	case pgerr.BadValue(err):
		return problemf(http.StatusBadRequest, "Bad input: %s.", pgErr.Message)
	case pgerr.Denied(err):
		return problemf(http.StatusForbidden, "The database refused: %s. Viewing needs monitor, reader or operator access, and changes need operator.", pgErr.Message)
	case pgerr.NotMigrated(err):
		return problemf(http.StatusServiceUnavailable, "The fenceq schema is missing or too old: run fenceq migrate.")
	}
	return problemf(http.StatusInternalServerError, "The database reported error %s."+seeLog, pgErr.Code)
}
