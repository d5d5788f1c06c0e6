package jobs_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/fenceq/fenceq/jobs"
)

func ExampleControl() {
	ctx, pool := connect()
	defer pool.Close()
	_, err := RenderInvoice.Enqueue(ctx, pool, Invoice{OrderID: 7})
	check(err)
	mux := http.NewServeMux()
	probe := func(path string) {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Print(path, " ", response.Code, " ", response.Body)
	}

	var control jobs.Control
	mux.Handle("/readyz", control.Readiness())
	mux.Handle("/livez", control.Liveness())
	config := jobs.Config{Control: &control, WaitForDatabase: 5 * time.Minute}

	probe("/livez")
	probe("/readyz")
	config.UntilEmpty = true
	check(jobs.Run(ctx, pool, config, RenderInvoice.Handle(func(_ context.Context, job *jobs.Job[Invoice]) error {
		job.Logger().Info("rendering", "order", job.Args.OrderID)
		probe("/readyz")
		check(control.SetConcurrency("default", 50))
		return nil
	})))
	// Output:
	// /livez 200 ok
	// /readyz 503 the worker has not started
	// /readyz 200 ok
}
