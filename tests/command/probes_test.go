package command_test

import (
	"net/http"
	"regexp"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/testkit/faultproxy"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

func TestWorkWaitsForItsDatabaseAndAnswersProbes(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.enqueue("k")
	proxy := faultproxy.Start(t, sh.pool.Config().ConnString())
	proxy.Refuse()
	worker := sh.with("DATABASE_URL="+proxy.URL).start("work", "--listen", "127.0.0.1:0", "--wait-for-database", "1h", "--grace", "1h",
		"--", "sh", "-c", "echo started >&2; exec sleep 100")
	worker.stderr.await(t, "cannot start; will try again")
	address := regexp.MustCompile(`http://[\d.:]+`).FindString(worker.stderr.String())
	status := func(path string) int {
		response, err := http.Get(address + path)
		require.NoError(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}
	awaitReadiness := func(want int) {
		t.Helper()
		testdb.Eventually(t, "/readyz to say "+http.StatusText(want), func() bool { return status("/readyz") == want })
		assert.Equal(t, http.StatusOK, status("/livez"))
	}
	awaitReadiness(http.StatusServiceUnavailable)
	proxy.Heal()
	awaitReadiness(http.StatusOK)
	worker.stderr.await(t, "started\n")
	worker.signal(syscall.SIGTERM)
	awaitReadiness(http.StatusServiceUnavailable)

	sh.fails(1, "choose another address with --listen", "work", "--listen", address[len("http://"):], "true")
	sh.ok("cancel", "1")
	assert.Zero(t, worker.wait().code)
	assert.Equal(t, []string{"({default},,1,stopped)"}, sh.query("SELECT (queues, kinds, concurrency, state) FROM fenceq.workers"))
}

func TestWorkRefusesBadFlagsForADeployment(t *testing.T) {
	t.Parallel()
	sh := newShell(t)
	sh.fails(2, "bad --listen", "work", "--listen", "8080", "true")
	sh.fails(2, "--wait-for-database must not be negative", "work", "--wait-for-database", "-1s", "true")
}
