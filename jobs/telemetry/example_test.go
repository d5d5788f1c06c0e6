package telemetry_test

import (
	"context"
	"fmt"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/telemetry"
)

func TestMain(m *testing.M) { testdb.Main(m) }

var Resize = jobs.Define[string]("resize", telemetry.Propagate())

func Example() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, testdb.ExampleURL())
	check(err)
	defer pool.Close()
	tracers, meters := sdktrace.NewTracerProvider(), sdkmetric.NewMeterProvider() // add your exporters

	request, span := tracers.Tracer("shop").Start(ctx, "POST /photos")
	_, err = Resize.Enqueue(request, pool, "cat.png")
	check(err)
	span.End()

	config := jobs.Config{
		Middleware: []jobs.Middleware{telemetry.Traces(tracers), telemetry.Metrics(meters)},
	}
	gauges, err := telemetry.ObserveQueues(meters, pool)
	check(err)

	config.UntilEmpty = true
	check(jobs.Run(ctx, pool, config, Resize.Handle(func(ctx context.Context, _ *jobs.Job[string]) error {
		fmt.Println("in the request's trace:", trace.SpanContextFromContext(ctx).TraceID() == span.SpanContext().TraceID())
		return nil
	})))
	check(gauges.Unregister())
	// Output: in the request's trace: true
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
