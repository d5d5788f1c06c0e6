package dashboard_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/fenceq/fenceq/internal/testkit/testdb"
	"github.com/fenceq/fenceq/jobs/dashboard"
)

func TestMain(m *testing.M) { testdb.Main(m) }

func Example() {
	pool, err := pgxpool.New(context.Background(), testdb.ExampleURL())
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	mux := http.NewServeMux()
	mux.Handle("/admin/queue/", requireAdmin(dashboard.New(pool, dashboard.Config{})))
	mux.Handle("/metrics", dashboard.Metrics(pool))

	for _, path := range []string{"/admin/queue/", "/metrics"} {
		response := httptest.NewRecorder()
		mux.ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
		fmt.Println(path, response.Code)
	}
	// Output:
	// /admin/queue/ 200
	// /metrics 200
}

// requireAdmin stands for your application's login.
func requireAdmin(next http.Handler) http.Handler { return next }
