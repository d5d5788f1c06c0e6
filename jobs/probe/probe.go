// Package probe answers HTTP probes for a worker. It is apart from package jobs
// so that a worker without probes does not link net/http.
package probe

import (
	"fmt"
	"net/http"

	"github.com/fenceq/fenceq/jobs"
)

// Readiness returns a handler that answers 200 if [jobs.Control.Ready] returns nil, and else 503.
func Readiness(control *jobs.Control) http.Handler { return handler(control.Ready) }

// Liveness returns a handler that answers 200 if [jobs.Control.Live] returns nil, and else 503.
func Liveness(control *jobs.Control) http.Handler { return handler(control.Live) }

type handler func() error

func (check handler) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	if err := check(); err != nil {
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}
