package dashboard_test

import (
	"net/http"
	"net/url"
	"testing"

	"github.com/stretchr/testify/require"
)

// This reaches the readers of job ids and of notices, and that of cursors in fenceq.find_jobs.
func FuzzAnyParameterGivesAPageOrARefusal(f *testing.F) {
	s := newSite(f)
	s.drive(s.enqueue("'k'"), failForGood)
	s.enqueue("'k'")
	for _, seed := range []string{"", "1", " #2", "-1", "9223372036854775808", "1_1", "9223372036854775807_99999999999999999", "failed", "7d", "\x00", "\xff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, value string) {
		s := s
		s.t = t
		for _, path := range []string{
			"job?id=", "jobs?after=", "jobs?state=failed&after=", "jobs?queue=", "jobs?kind=", "jobs?state=", "?period=", "schedules?did=retry&count=",
			"search?q=", "queue?name=", "workers?queue=", "dead-letters?queue=", "jobs?parent=", "jobs?state=failed&error=", "jobs?tag=",
		} {
			r := s.send(path+url.QueryEscape(value)+"&last="+url.QueryEscape(value), "")
			require.Contains(t, []int{http.StatusOK, http.StatusBadRequest, http.StatusNotFound}, r.status, "%s: %s", path, r.text)
		}
	})
}
