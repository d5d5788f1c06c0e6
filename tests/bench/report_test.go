package main

import (
	"encoding/json"
	"encoding/xml"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func invented() *results {
	r := &results{Setup: setup{Hardware: "an abacus", Scale: 1}, Samples: map[string][]sample{}}
	for key, rates := range map[[2]string][]float64{
		{"drain2000", "fenceq"}:   {9000, 30000, 1000},
		{"drain2000", "river"}:    {3000, 3000, 3000},
		{"drain2000", "graphile"}: {5000, 7000},
		{"drain100", "fenceq"}:    {1000},
		{"snapshot", "fenceq"}:    {740},
	} {
		for _, v := range rates {
			r.add(key[0], key[1], sample{Figures: map[string]float64{rate: v}, Cut: key[0] == "snapshot"})
		}
	}
	return r
}

func TestTheReportGivesMediansAndAdmitsThinEvidence(t *testing.T) {
	t.Parallel()
	text := invented().markdown()
	assert.Contains(t, text, "| 9,000 (1,000–30,000) | 3,000 (3,000–3,000) | 6,000 (5,000–7,000, 2 runs) |\n")
	assert.Contains(t, text, "| 740† (1 run) |  |  |\n")
	assert.NotContains(t, text, "Bulk enqueue", "it was not measured")
}

func TestTheFencedWriteLeadsAndSaysWhatIsGrouped(t *testing.T) {
	t.Parallel()
	r := invented()
	r.add("write", "river", sample{Figures: map[string]float64{rate: 100}})
	for workload, v := range map[string]float64{"write": 200, "group": 800, "group-guard": 760, "pgbench": 300} {
		r.add(workload, "fenceq", sample{Figures: map[string]float64{rate: v}})
	}
	text := r.markdown()
	assert.Contains(t, text, "| `job.Finish` | each job's own | 200 (1 run) | 2.00 |  |  |\n")
	assert.Contains(t, text, "| grouped | 800 (1 run) | 8.00 | 760 (1 run) | 0.95 |\n")
	assert.Contains(t, text, "| 300 (1 run) |  |  |  |\n", "its peer was not measured")
	assert.Regexp(t, "(?s)JobCompleteTx.*Drain", text)
	assert.Regexp(t, `(?s)group commit \(grouped\).*JobCompleteTx.*Drain`, r.chart())
}

func TestPublishingReplacesOnlyWhatLiesBetweenTheMarkers(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	path := filepath.Join(dir, "page.md")
	require.NoError(t, os.WriteFile(path, []byte("no markers"), 0o600))
	require.ErrorContains(t, publish(invented(), path), "lacks the markers")

	require.NoError(t, os.WriteFile(path, []byte("before\n"+beginMarker+"outdated\n"+endMarker+"\nafter"), 0o600))
	require.NoError(t, publish(invented(), path))
	page, err := os.ReadFile(path)
	require.NoError(t, err)
	assert.Regexp(t, "(?s)^before\n"+beginMarker+".*an abacus.*"+endMarker+"\nafter$", string(page))
	assert.NotContains(t, string(page), "outdated")

	var chart struct {
		Bars []struct {
			Width string `xml:"width,attr"`
		} `xml:"rect"`
	}
	svg, err := os.ReadFile(filepath.Join(dir, chartFile))
	require.NoError(t, err)
	require.NoError(t, xml.Unmarshal(svg, &chart))
	require.Len(t, chart.Bars, 3)
	assert.Equal(t, []string{"500.0", "166.7"}, []string{chart.Bars[0].Width, chart.Bars[1].Width})
}

func TestResultsMergeOnlyWithinOneSetup(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "results.json")
	require.NoError(t, invented().save(path))
	r, err := loadResults(path)
	require.NoError(t, err)
	require.NoError(t, r.adopt(invented().Setup))
	assert.Equal(t, invented(), r)
	assert.ErrorContains(t, r.adopt(setup{Hardware: "an abacus", Scale: 0.1}), "another setup")
}

func TestArgsAreSixtyBytes(t *testing.T) {
	t.Parallel()
	encoded, err := json.Marshal(args)
	require.NoError(t, err)
	assert.Len(t, encoded, 60)
}
