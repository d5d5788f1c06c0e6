package dashboard

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/fenceq/fenceq/internal/citus"
	"github.com/fenceq/fenceq/internal/pgerr"
)

// explain is diagnose, and logs what the page will not say.
func (h *handler) explain(r *http.Request, err error) *problem {
	known := diagnose(err)
	if known.status >= 500 && r.Context().Err() == nil {
		h.Logger.Error("fenceq dashboard: answer a request", "path", r.URL.Path, "error", err)
	}
	return known
}

func (h *handler) fail(w http.ResponseWriter, r *http.Request, p *page, err error) {
	known := h.explain(r, err)
	// Trouble on the server's side may pass, so that page keeps trying.
	p.content = content{Template: "error", Title: http.StatusText(known.status), Live: known.status >= 500, Body: known.message}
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

const (
	seeLog          = " The server's log has the cause."
	undefinedColumn = "42703"
)

// diagnose keeps other errors from the page, because they can name hosts and users.
func diagnose(err error) *problem {
	if known, ok := errors.AsType[*problem](err); ok {
		return known
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	switch {
	case errors.Is(err, context.DeadlineExceeded):
		return problemf(http.StatusGatewayTimeout, "The database did not answer in time.")
	case errors.Is(err, citus.ErrBadCursor):
		return problemf(http.StatusBadRequest, "Bad input: %v.", err)
	case !ok || pgerr.NeedsReconnect(err) && !pgerr.ReadOnly(err):
		return problemf(http.StatusServiceUnavailable, "The database cannot be reached."+seeLog)
	case pgerr.BadValue(err):
		return problemf(http.StatusBadRequest, "Bad input: %s.", pgErr.Message)
	case pgerr.Denied(err):
		return problemf(http.StatusForbidden, "The database refused: %s. Viewing needs monitor, reader or operator access, and changes need operator.", pgErr.Message)
	case pgerr.NotMigrated(err) || pgErr.Code == undefinedColumn:
		return problemf(http.StatusServiceUnavailable, "The fenceq schema is missing or too old: run fenceq migrate.")
	}
	return problemf(http.StatusInternalServerError, "The database reported error %s."+seeLog, pgErr.Code)
}
