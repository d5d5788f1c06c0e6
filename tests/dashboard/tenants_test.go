package dashboard_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestAJobsPageShowsItsTagsAndDeadline(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	id := s.enqueue("'a', tags => '{<i>secret,order:7}', start_by => '2099-01-31 09:00Z'")
	reader, monitor := s.as("reader").get("job?id="+id), s.as("monitor").get("job?id="+id)
	assert.Contains(t, reader.text, "Tags <i>secret order:7")
	assert.NotContains(t, reader.html, "<i>")
	assert.NotContains(t, monitor.html, "secret")
	assert.Regexp(t, "Start by in .* 2099-01-31 09:00:00 UTC", monitor.text)
	assert.NotRegexp(t, "Tags|Start by", s.get("job?id="+s.enqueue("'a'")).text)
}

func TestAQueuesPageShowsFairnessAndTheRateForEachKey(t *testing.T) {
	t.Parallel()
	s := newSite(t)
	s.sql("SELECT fenceq.set_queue_limits('export', fair => true, max_starts_per_key => 5, per => '1 min')")
	assert.Contains(t, s.get("queue?name=export").text, "Limits: 5 starts for each key in 1 min, keys take turns")
	s.sql("SELECT fenceq.set_queue_limits('slow', max_starts => 1, per => '1 h')")
	assert.Contains(t, s.get("queue?name=slow").text, "Limits: 1 start in 1 h")
}
