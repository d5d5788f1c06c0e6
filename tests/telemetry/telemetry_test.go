// Package telemetry_test reads what workers report, through the SDK's in-memory exporters.
package telemetry_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/fenceq/fenceq/db"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/telemetry"
	"github.com/fenceq/fenceq/jobs/workflow"
)

func TestMain(m *testing.M) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	otel.SetTextMapPropagator(propagation.Baggage{})
	testdb.Main(m)
}

var task = jobs.Define[string]("task", telemetry.Propagate(), jobs.MaxAttempts(1))

type rig struct {
	*testing.T
	pool    *pgxpool.Pool
	spans   *tracetest.InMemoryExporter
	tracers *sdktrace.TracerProvider
	reader  *sdkmetric.ManualReader
	meters  *sdkmetric.MeterProvider
}

func newRig(t *testing.T) rig {
	t.Parallel()
	spans, reader := tracetest.NewInMemoryExporter(), sdkmetric.NewManualReader()
	return rig{t, testdb.New(t), spans, sdktrace.NewTracerProvider(sdktrace.WithSyncer(spans)),
		reader, sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
}

func (r rig) enqueue(ctx context.Context, args string, opts ...jobs.Option) int64 {
	id, err := task.Enqueue(ctx, r.pool, args, opts...)
	require.NoError(r, err)
	return id
}

// drain works the due jobs inside a span of its own, which must be no job's parent.
func (r rig) drain(handler func(context.Context, *jobs.Job[string]) error) {
	ctx, _ := r.tracers.Tracer("test").Start(r.Context(), "main")
	config := jobs.Config{UntilEmpty: true, Lease: time.Hour, Middleware: []jobs.Middleware{telemetry.Traces(r.tracers), telemetry.Metrics(r.meters)}}
	require.NoError(r, jobs.Run(ctx, r.pool, config, task.Handle(handler)))
}

func (r rig) spanOf(id int64) (tracetest.SpanStub, map[attribute.Key]string) {
	for _, span := range r.spans.GetSpans() {
		attrs := map[attribute.Key]string{}
		for _, kv := range span.Attributes {
			attrs[kv.Key] = kv.Value.String()
		}
		if attrs["messaging.message.id"] == strconv.FormatInt(id, 10) {
			return span, attrs
		}
	}
	require.FailNow(r, "no span", "job %d", id)
	return tracetest.SpanStub{}, nil
}

// collect keys each value by its name and its attributes' values. A histogram gives its count and its sum.
func (r rig) collect() map[string]float64 {
	var all metricdata.ResourceMetrics
	require.NoError(r, r.reader.Collect(r.Context(), &all))
	values := map[string]float64{}
	put := func(name string, attrs attribute.Set, value float64) {
		for _, kv := range attrs.ToSlice() {
			name += " " + kv.Value.AsString()
		}
		values[name] = value
	}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					put(m.Name+".count", p.Attributes, float64(p.Count))
					put(m.Name+".sum", p.Attributes, p.Sum)
				}
			case metricdata.Sum[int64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[int64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, float64(p.Value))
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					put(m.Name, p.Attributes, p.Value)
				}
			}
		}
	}
	return values
}

func TestATraceRunsFromEnqueueToHandler(t *testing.T) {
	r := newRig(t)
	bag, err := baggage.Parse("tenant=acme")
	require.NoError(t, err)
	ctx, request := r.tracers.Tracer("test").Start(baggage.ContextWithBaggage(t.Context(), bag), "request")
	id := r.enqueue(ctx, "", jobs.Metadata(map[string]any{"a": 1, "z": []int{2}}))

	var inHandler trace.SpanContext
	r.drain(func(ctx context.Context, _ *jobs.Job[string]) error {
		inHandler = trace.SpanContextFromContext(ctx)
		assert.Equal(t, "acme", baggage.FromContext(ctx).Member("tenant").Value())
		return nil
	})
	span, attrs := r.spanOf(id)
	assert.Equal(t, request.SpanContext().WithRemote(true), span.Parent)
	assert.Equal(t, inHandler, span.SpanContext)
	assert.Equal(t, []any{"process task", trace.SpanKindConsumer}, []any{span.Name, span.SpanKind})
	assert.Subset(t, attrs, map[attribute.Key]string{"messaging.destination.name": "default", "fenceq.job.attempt": "1"})
	assert.Subset(t, attrs, map[attribute.Key]string{
		"messaging.system": "fenceq", "messaging.operation.name": "process", "messaging.operation.type": "process",
	})
	require.Len(t, span.Links, 1)
	assert.Equal(t, span.Parent, span.Links[0].SpanContext)
}

func TestAJobWithoutAUsableParentStartsATrace(t *testing.T) {
	r := newRig(t)
	ids := []int64{
		r.enqueue(t.Context(), ""),
		r.enqueue(t.Context(), "", jobs.Metadata(map[string]any{"traceparent": "junk"})),
		r.enqueue(t.Context(), "", jobs.Metadata(map[string]any{"traceparent": 7})),
		0,
	}
	deploy, _ := r.tracers.Tracer("test").Start(t.Context(), "deploy")
	require.NoError(t, task.Schedule(deploy, r.pool, "s", jobs.Every(time.Hour), ""))
	_, err := r.pool.Exec(t.Context(), `UPDATE fenceq.timetable SET due_at = now(), next_tick = now();
		SELECT fenceq.advance_schedule(name, revision) FROM fenceq.due_schedules()`)
	require.NoError(t, err)
	require.NoError(t, r.pool.QueryRow(t.Context(), `SELECT last_job_id FROM fenceq.schedules`).Scan(&ids[3]))

	r.drain(func(context.Context, *jobs.Job[string]) error { return nil })
	for _, id := range ids {
		span, attrs := r.spanOf(id)
		assert.False(t, span.Parent.IsValid(), "job %d", id)
		assert.Empty(t, span.Links, "job %d", id)
		assert.Equal(t, "done", attrs["fenceq.outcome"])
	}
	assert.Subset(t, r.collect(), map[string]float64{"fenceq.leases.lost task default": 0, "fenceq.writes.refused task default": 0})
}

func TestEachOutcomeIsReported(t *testing.T) {
	r := newRig(t)
	cases := map[string]struct{ outcome, message string }{
		"succeed":           {"done", ""},
		"snooze":            {"released", ""},
		"fail":              {"failed", "bad \uFFFD"},
		"panic":             {"failed", "panic: oops"},
		"lose, then finish": {"lost", "lease lost"},
		"lose, then return": {"lost", "lease lost"},
	}
	ids := map[string]int64{}
	for name := range cases {
		ids[name] = r.enqueue(t.Context(), name, jobs.At(time.Now().Add(-time.Hour)))
	}
	r.drain(func(ctx context.Context, job *jobs.Job[string]) error {
		switch job.Args {
		case "succeed":
			time.Sleep(20 * time.Millisecond)
			return nil
		case "snooze":
			return jobs.Snooze(time.Hour)
		case "fail":
			return errors.New("bad \xff")
		case "panic":
			panic("oops")
		}
		testdb.Unannounced(t, r.pool, "SELECT fenceq.cancel_job($1)", job.ID)
		if job.Args == "lose, then finish" {
			return job.Finish(ctx, nil)
		}
		return nil
	})

	for name, want := range cases {
		span, attrs := r.spanOf(ids[name])
		assert.Equal(t, want.outcome, attrs["fenceq.outcome"], name)
		assert.Equal(t, strconv.FormatBool(want.outcome == "lost"), attrs["fenceq.write.refused"], name)
		assert.Equal(t, want.message != "", span.Status.Code == codes.Error, name)
		assert.Contains(t, span.Status.Description, want.message, name)
	}
	values := r.collect()
	assert.Subset(t, values, map[string]float64{
		"fenceq.job.duration.count task done default":     1,
		"fenceq.job.duration.count task released default": 1,
		"fenceq.job.duration.count task failed default":   2,
		"fenceq.job.duration.count task lost default":     2,
		"fenceq.job.wait.count task default":              6,
		"fenceq.leases.lost task default":                 2,
		"fenceq.writes.refused task default":              2,
	})
	assert.GreaterOrEqual(t, values["fenceq.job.duration.sum task done default"], 0.02)
	assert.InDelta(t, 6*3600, values["fenceq.job.wait.sum task default"], 3600)
}

func TestAFailedSpanNamesTheTypeOfItsError(t *testing.T) {
	r := newRig(t)
	errs := map[string]error{
		"":                  jobs.Snooze(time.Hour),
		"timeout":           fmt.Errorf("call the shop: %w", context.DeadlineExceeded),
		"lease_lost":        fmt.Errorf("finish: %w", jobs.ErrLeaseLost),
		"*json.SyntaxError": jobs.Permanent(fmt.Errorf("read order 7: %w", &json.SyntaxError{})),
	}
	ids := map[string]int64{}
	for want := range errs {
		ids[want] = r.enqueue(t.Context(), want)
	}
	r.drain(func(_ context.Context, job *jobs.Job[string]) error { return errs[job.Args] })
	for want, id := range ids {
		_, attrs := r.spanOf(id)
		assert.Equal(t, want, attrs["error.type"])
	}
}

func TestAMonitorObservesTheBacklog(t *testing.T) {
	r := newRig(t)
	r.enqueue(t.Context(), "", jobs.At(time.Now().Add(-time.Hour)))
	r.enqueue(t.Context(), "")
	r.enqueue(t.Context(), "", jobs.Queue("later"), jobs.After(time.Hour))
	role, url := testdb.Role(t, r.pool.Config().ConnString())
	require.NoError(t, db.New(r.pool).GrantAccess(t.Context(), db.GrantAccessParams{Grantee: role, Access: "monitor"}))
	monitor := testdb.Open(t, url)
	require.NoError(t, monitor.Ping(t.Context()))
	_, err := telemetry.ObserveQueues(r.meters, monitor)
	require.NoError(t, err)

	values := r.collect()
	assert.InDelta(t, 3600, values["fenceq.backlog.age default"], 600)
	assert.Subset(t, values, map[string]float64{
		"fenceq.backlog.age later": 0, "fenceq.queue.jobs due default": 2, "fenceq.queue.jobs scheduled later": 1,
	})

	monitor.Close()
	assert.Empty(t, r.collect(), "without a database there are no stale values, and the collection succeeds")
}

func TestATraceContinuesAcrossAWaitThatIsNoError(t *testing.T) {
	r := newRig(t)
	resumed := workflow.NewSignal[string]("resumed")
	handler := func(ctx context.Context, job *jobs.Job[string]) error {
		if job.Args == "child" {
			return nil
		}
		if _, err := resumed.Await(ctx, job, "wait", 0); err != nil {
			return err
		}
		_, err := task.Enqueue(ctx, r.pool, "child", jobs.ChildOf(job.ID))
		return err
	}
	ctx, producer := r.tracers.Tracer("test").Start(t.Context(), "producer")
	id := r.enqueue(ctx, "workflow")
	r.drain(handler)
	before, attrs := r.spanOf(id)
	assert.Equal(t, "suspended", attrs["fenceq.outcome"])
	assert.Equal(t, codes.Unset, before.Status.Code)
	assert.NotContains(t, attrs, attribute.Key("error.type"))
	r.spans.Reset()

	_, err := resumed.Send(t.Context(), r.pool, id, "")
	require.NoError(t, err)
	r.drain(handler)
	after, attrs := r.spanOf(id)
	child, _ := r.spanOf(id + 1)
	assert.Equal(t, "done", attrs["fenceq.outcome"])
	assert.Equal(t, producer.SpanContext().SpanID(), before.Parent.SpanID())
	assert.Equal(t, producer.SpanContext().SpanID(), after.Parent.SpanID())
	assert.Equal(t, after.SpanContext.SpanID(), child.Parent.SpanID())
	assert.Equal(t, producer.SpanContext().TraceID(), child.SpanContext.TraceID())

	values := r.collect()
	assert.Equal(t, 1.0, values["fenceq.job.duration.count task suspended default"])
	assert.Zero(t, values["fenceq.leases.lost task default"])
}
