package jobs_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/probe"
)

func ExampleControl() {
	ctx, pool := connect()
	defer pool.Close()
	_, err := RenderInvoice.Enqueue(ctx, pool, Invoice{OrderID: 7})
	check(err)
	mux := http.NewServeMux()
	ask := func(path string) {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(path, " ", response.Code, " ", response.Body)
	}

	var control jobs.Control
	mux.Handle("/readyz", probe.Readiness(&control))
	mux.Handle("/livez", probe.Liveness(&control))
	config := jobs.Config{Control: &control, WaitForDatabase: 5 * time.Minute}

	ask("/livez")
	ask("/readyz")
	config.UntilEmpty = true
	check(jobs.Run(ctx, pool, config, RenderInvoice.Handle(func(_ context.Context, job *jobs.Job[Invoice]) error {
		job.Logger().Info("rendering", "order", job.Args.OrderID)
		ask("/readyz")
		check(control.SetConcurrency("default", 50))
		return nil
	})))
	// Output:
	// /livez 200 ok
	// /readyz 503 the worker has not started
	// /readyz 200 ok
}
