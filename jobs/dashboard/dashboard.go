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
	"html/template"
	"log/slog"
	"net/http"
	"net/url"
	"path"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/citus"
)

// Config adjusts the dashboard. The zero value works.
type Config struct {
	// ReadOnly hides the buttons and refuses every change.
	ReadOnly bool
	// Logger gets each change and each unexpected error. The default is slog.Default().
	Logger *slog.Logger
}

type actorKey struct{}

// WithActor returns r with the name of the person who sent it, for the record of
// operators' actions. Without a name, the record has only the database role.
func WithActor(r *http.Request, name string) *http.Request {
	return r.WithContext(context.WithValue(r.Context(), actorKey{}, name))
}

// New returns the dashboard. Mount it at any path that ends in a slash, with or
// without http.StripPrefix: it reads only the last segment of a path, and all
// its links are relative.
func New(pool *pgxpool.Pool, config Config) http.Handler {
	config.Logger = cmp.Or(config.Logger, slog.Default())
	return http.NewCrossOriginProtection().Handler(&handler{citus.New(pool), config})
}

type handler struct {
	cluster *citus.Cluster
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

// A loader only reads: it returns plain values, and knows nothing of HTTP responses or of rendering.
type loader func(context.Context, *source) (content, error)

// pages maps the last segment of a path to what loads that page.
var pages = map[string]loader{
	"":             loadOverview,
	"queue":        loadQueue,
	"jobs":         loadJobs,
	"job":          loadJob,
	"search":       loadSearch,
	"dead-letters": loadDeadLetters,
	"workers":      loadWorkers,
	"schedules":    loadSchedules,
}

// content is what a loader returns.
type content struct {
	Template, Title, Tab string
	Live                 bool // it refreshes by itself
	Body                 any
}

// A page is what a template is given.
type page struct {
	content
	Database string
	Now      time.Time
	CanAct   bool
	Search   string // the text in the search box
	Notice   notice
	Refusals []refusal
	Missing  []citus.Status // the nodes of a cluster that it leaves out
	Unsure   bool           // a change was asked for, and no answer came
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
	case name == "bulk":
		h.serveBulk(w, r)
	default:
		h.servePage(w, r, name)
	}
}

func (h *handler) servePage(w http.ResponseWriter, r *http.Request, name string) {
	ctx, cancel := context.WithTimeout(r.Context(), requestTimeout)
	defer cancel()
	query := r.URL.Query()
	did := takeOutcome(query)
	p := &page{Search: query.Get("q")}

	load := pages[name]
	if load == nil {
		h.fail(w, r, p, problemf(http.StatusNotFound, "There is no such page."))
		return
	}
	status := http.StatusOK
	if r.Method == http.MethodPost {
		var err error
		if did, p.Refusals, err = h.change(ctx, w, r); err != nil {
			p.Notice = did.notice(nil) // the earlier jobs stay changed
			p.Unsure = diagnose(err).status >= 500
			h.fail(w, r, p, err)
			return
		}
		if len(p.Refusals) == 0 {
			did.addTo(query)
			redirect(w, name, query)
			return
		}
		status = http.StatusConflict
	}

	err := h.fill(ctx, p, load, query)
	p.Notice = did.notice(p.Body)
	if err != nil {
		h.fail(w, r, p, err)
		return
	}
	h.render(w, status, p)
}

func (h *handler) fill(ctx context.Context, p *page, load loader, query url.Values) error {
	view, err := h.cluster.View(ctx)
	if err != nil {
		return err
	}
	session, err := view.DescribeSession(ctx)
	if err != nil {
		return err
	}
	p.Database, p.Now, p.CanAct = session.Database, session.Clock, session.Operator && !h.ReadOnly
	p.content, err = load(ctx, &source{view, query, p.Now, p.CanAct})
	p.Missing = view.Missing()
	return err
}

// redirect stays relative, which http.Redirect would not: only the browser knows the whole path.
func redirect(w http.ResponseWriter, name string, query url.Values) {
	w.Header().Set("Location", strings.TrimSuffix("./"+name+"?"+query.Encode(), "?"))
	w.WriteHeader(http.StatusSeeOther)
}

func (h *handler) render(w http.ResponseWriter, status int, p *page) {
	var html bytes.Buffer
	if err := templates.ExecuteTemplate(&html, p.Template+".html", p); err != nil {
		h.Logger.Error("fenceq dashboard: render a page", "error", err)
		http.Error(w, "the page could not be rendered", http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_, _ = html.WriteTo(w) // the client has gone
}
