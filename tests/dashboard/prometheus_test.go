package dashboard_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/fenceq/fenceq/internal/localpg"
	"github.com/fenceq/fenceq/internal/testkit/testdb"
)

const alertTests = "tests/dashboard/testdata/alerts_test.yml"

func repositoryFile(t *testing.T, path string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(testdb.Root(t), path))
	require.NoError(t, err)
	return string(text)
}

// namesIn returns the first group of each match.
func namesIn(text, pattern string) (names []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		names = append(names, match[1])
	}
	return names
}

func TestEachAlertFiresAndIsQuietWhenItShould(t *testing.T) {
	t.Parallel()
	promtool := testdb.Need(t, "promtool")
	output, err := exec.CommandContext(t.Context(), promtool, "test", "rules", filepath.Join(testdb.Root(t), alertTests)).CombinedOutput()
	require.NoError(t, err, "%s", output)
}

func TestEachAlertAndMetricIsDocumentedAndEachAlertTested(t *testing.T) {
	t.Parallel()
	rules, manual := repositoryFile(t, "docs/alerts.yml"), repositoryFile(t, "docs/metrics.md")
	alerts := namesIn(rules, `- alert: (\w+)`)
	require.NotEmpty(t, alerts)
	assert.ElementsMatch(t, alerts, namesIn(repositoryFile(t, alertTests), `- name: (\w+)`))
	assert.ElementsMatch(t, alerts, namesIn(manual, "\n\\| `(Fenceq\\w+)`"))

	served := namesIn(newSite(t).get("metrics").html, `# TYPE (\w+)`)
	assert.NotContains(t, served, "fenceq_node_up", "only a cluster has it, as tests/citus shows")
	served = append(served, "fenceq_node_up")
	assert.ElementsMatch(t, served, namesIn(manual, "\n\\| `(fenceq_\\w+)`"))
	assert.Subset(t, served, namesIn(rules, `(fenceq_\w+)`))
}

// A prometheus is a real server on loopback.
type prometheus struct {
	t            *testing.T
	address, log string
	process      *localpg.Process
}

// startPrometheus scrapes target with the manual's configuration and rules.
func startPrometheus(t *testing.T, program, target, password string) prometheus {
	examples := namesIn(repositoryFile(t, "docs/metrics.md"), "(?s)```yaml\n(.*?)```")
	require.Len(t, examples, 1)
	config := regexp.MustCompile(`targets: .*`).ReplaceAllString(examples[0], fmt.Sprintf("targets: [%q]", target))

	server := testdb.Server(t) // its companions cannot outlive the test binary
	dir, err := os.MkdirTemp(server.Dir(), "prometheus-")
	require.NoError(t, err)
	require.NoError(t, server.Chown(dir))
	for name, text := range map[string]string{
		"prometheus.yml":  config + "global: {scrape_interval: 5s, evaluation_interval: 1s}\n",
		"alerts.yml":      repositoryFile(t, "docs/alerts.yml"),
		"fenceq.password": password,
	} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	require.NoError(t, err)
	defer log.Close()
	port, err := localpg.FreePort()
	require.NoError(t, err)

	p := prometheus{t: t, address: fmt.Sprintf("127.0.0.1:%d", port), log: log.Name()}
	p.process, err = server.Spawn(log, program, "--web.listen-address", p.address,
		"--config.file", filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path", filepath.Join(dir, "data"))
	require.NoError(t, err)
	t.Cleanup(func() { p.process.End(syscall.SIGKILL) })
	return p
}

type series struct {
	Metric map[string]string
	Value  [2]any // the time, and the value as text
}

// await asks until the expression has one series, and returns it.
func (p prometheus) await(expression string) series {
	p.t.Helper()
	var answer struct{ Data struct{ Result []series } }
	testdb.Eventually(p.t, expression, func() bool {
		select {
		case <-p.process.Done():
			log, _ := os.ReadFile(p.log)
			require.FailNow(p.t, "Prometheus has ended", "%s", log)
		default:
		}
		response, err := http.Get("http://" + p.address + "/api/v1/query?query=" + url.QueryEscape(expression))
		if err != nil { // it does not listen yet
			return false
		}
		defer response.Body.Close()
		return json.NewDecoder(response.Body).Decode(&answer) == nil && len(answer.Data.Result) > 0
	})
	require.Len(p.t, answer.Data.Result, 1, expression)
	return answer.Data.Result[0]
}

func TestPrometheusScrapesTheCommandAndRaisesAnAlert(t *testing.T) {
	t.Parallel()
	program := testdb.Need(t, "prometheus")
	const oddName = "a \"quoted\" \\ naïve\nqueue"
	s := newSite(t)
	s.drive(s.sql("SELECT fenceq.enqueue_job('a', queue => $1)", oddName), holdInDoubt)
	s.sql("SELECT count(fenceq.enqueue_job('a')) FROM generate_series(1, 3)")
	s.sql("SELECT fenceq.set_schedule('unread', 'a', cron => '@daily')")
	ui, _ := s.command([]string{"DATABASE_URL=" + s.pool.Config().ConnString(), "FENCEQ_UI_PASSWORD=sesame"}, "ui")
	p := startPrometheus(t, program, strings.Trim(strings.TrimPrefix(ui.url, "http:"), "/"), "sesame")

	assert.Equal(t, "3", p.await(`fenceq_jobs{job="fenceq", queue="default", state="due"}`).Value[1])
	assert.Equal(t, "+Inf", p.await(`fenceq_schedule_overdue_seconds`).Value[1])
	assert.Equal(t, oddName, p.await(`ALERTS{alertname="FenceqUncertainDelivery", alertstate="firing"}`).Metric["queue"])
}
