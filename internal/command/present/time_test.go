package present

import (
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestATimeIsReadAsCommonToolsPrintItOrRefused(t *testing.T) {
	t.Parallel()
	berlin, err := time.LoadLocation("Europe/Berlin")
	require.NoError(t, err)
	want := time.Date(2031, time.March, 4, 8, 0, 0, 0, time.UTC)
	for _, text := range []string{
		"2031-03-04T09:00:00+01:00", "2031-03-04t08:00:00z", "2031-03-04T08:00:00.000Z", "2031-03-04T09:00+01:00",
		"2031-03-04T09:00:00,000000000+01:00", "2031-03-04T09:00:00+0100", "20310304T080000Z", "@1930377600",
		" 2031-03-04 09:00:00+01\n", "2031-03-04 13:30:00.000000+05:30", "2031-03-04 03:00:00 -0500", "2031-03-04 08:00 UTC",
		"2031-03-04 09:00:00 +0100 CET m=+0.000012", "2031-03-04 08:00:00 +0000 UTC", "2031-03-04 05:00:00 -0300 -03",
		"Tue 2031-03-04 09:00:00 CET", "2031-03-04T09:00+01:00[Europe/Berlin]",
		"Tue, 04 Mar 2031 09:00:00 +0100", "Tue, 04 Mar 2031 08:00:00 GMT", "Tue, 4 Mar 2031 00:00:00 -0800 (PST)",
		"Tue Mar  4 08:00:00 UTC 2031", "Tue Mar  4 09:00:00 CET 2031", "Tue Mar  4 05:00:00 -03 2031",
		"Tue Mar  4 04:00:00 PM +08 2031", "Tue 04 Mar 2031 09:00:00 AM CET", "Tue  4 Mar 08:00:00 GMT 2031",
		"Tue Mar 4 09:00:00 2031 +0100", "Tue Mar 04 2031 09:00:00 GMT+0100 (Central European Standard Time)",
	} {
		if got, err := ParseTime(text, berlin); assert.NoError(t, err) {
			assert.Equal(t, want, got.UTC(), text)
		}
	}
	for _, text := range []string{
		"", "tomorrow", "2031-03-04", "2031-03-04 09:00:00", "03/04/2031 09:00:00 UTC", "2031-02-30 09:00:00+01",
		"2031-03-04 09:00:00 CST", "Tue Mar  4 09:00:00 IST 2031", "2031-03-04 09:00:00 GMT+1", "1930377600", "@1930377600000",
	} {
		_, err := ParseTime(text, berlin)
		assert.ErrorContains(t, err, "zone", text)
	}
}
