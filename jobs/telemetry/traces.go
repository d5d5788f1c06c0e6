// Package telemetry reports jobs to OpenTelemetry.
//
// [Propagate] stores the producer's trace in a job's metadata, and [Traces]
// continues it with a span for each attempt. [Metrics] measures the attempts of
// a worker, and [ObserveQueues] the backlog of the whole database.
package telemetry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/fenceq/fenceq/jobs"
)

const scope = "github.com/fenceq/fenceq/jobs/telemetry"

const (
	queueKey   = attribute.Key("messaging.destination.name")
	kindKey    = attribute.Key("fenceq.job.kind")
	outcomeKey = attribute.Key("fenceq.outcome")
)

// The global propagator does nothing until it is set, so W3C trace context is always added.
func propagator() propagation.TextMapPropagator {
	return propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, otel.GetTextMapPropagator())
}

// Propagate stores the trace of each enqueue's context in the job's metadata: the
// W3C keys traceparent and tracestate, and those of the global propagator, such
// as baggage. Give it to [jobs.Define], and every job of the kind has them.
func Propagate() jobs.Option {
	return jobs.MetadataFrom(func(ctx context.Context) map[string]any {
		carrier := propagation.MapCarrier{}
		propagator().Inject(ctx, carrier)
		keys := make(map[string]any, len(carrier))
		for key, value := range carrier {
			keys[key] = value
		}
		return keys
	})
}

// Traces returns middleware that gives each attempt a consumer span, as a child
// of the span that enqueued the job. A job without one starts a trace, and so does
// each job of a schedule. The span ends when the attempt's outcome is recorded,
// so a finish that the fence refuses shows as an error. A nil provider is the global one.
func Traces(provider trace.TracerProvider) jobs.Middleware {
	if provider == nil {
		provider = otel.GetTracerProvider()
	}
	tracer := provider.Tracer(scope)
	return func(ctx context.Context, job *jobs.Job[json.RawMessage], next func(context.Context) error) error {
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{}) // a span around jobs.Run is nobody's parent
		// A schedule's metadata has the trace of whoever set it, perhaps months ago.
		if job.Tick().IsZero() {
			ctx = propagator().Extract(ctx, textKeys(job.Metadata))
		}
		var links []trace.Link // the conventions ask for a link to the producer, even where it is the parent
		if producer := trace.LinkFromContext(ctx); producer.SpanContext.IsValid() {
			links = append(links, producer)
		}
		ctx, span := tracer.Start(ctx, "process "+job.Kind, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithLinks(links...), trace.WithAttributes(
			attribute.String("messaging.system", "fenceq"),
			attribute.String("messaging.operation.name", "process"),
			attribute.String("messaging.operation.type", "process"),
			attribute.String("messaging.message.id", strconv.FormatInt(job.ID, 10)),
			queueKey.String(job.Queue),
			kindKey.String(job.Kind),
			attribute.Int("fenceq.job.attempt", job.Attempt),
			attribute.Float64("fenceq.job.wait", job.Waited.Seconds()),
		))
		job.OnEnd(func(out jobs.Outcome) {
			defer span.End()
			span.SetAttributes(outcomeKey.String(out.Status), attribute.Bool("fenceq.write.refused", out.Refused))
			if out.Err != nil && out.Status != "done" && out.Status != "released" && out.Status != "suspended" {
				span.SetAttributes(attribute.String("error.type", errorType(out.Err)))
				span.SetStatus(codes.Error, strings.ToValidUTF8(out.Err.Error(), "\uFFFD")) // OTLP carries only UTF-8
			}
		})
		return next(ctx)
	}
}

// errorType names the class of an error. The conventions want few values, so it holds none of the error's text.
func errorType(err error) string {
	switch {
	case errors.Is(err, jobs.ErrLeaseLost):
		return "lease_lost"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	}
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return fmt.Sprintf("%T", err)
}

// textKeys returns the keys of metadata whose values are strings. Any producer
// may have written it, and nothing in it is a reason to fail the job.
func textKeys(metadata json.RawMessage) propagation.MapCarrier {
	var keys propagation.MapCarrier
	_ = json.Unmarshal(metadata, &keys) // it skips values of other types, and goes on
	return keys
}
