package volumeset

import (
	"strings"
	"testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/pkg/internal/oxide"
)

func TestOnlyAWritableDiskOfTheProjectCanBeAdopted(t *testing.T) {
	for want, disk := range map[string]oxide.Disk{
		"":                {ProjectID: "ours"},
		"another project": {ProjectID: "theirs"},
		"read-only":       {ProjectID: "ours", ReadOnly: true},
		"faulted":         {ProjectID: "ours", Status: oxide.DiskStatus{State: oxide.DiskFaulted}},
	} {
		if got := Unadoptable(disk, "ours"); got.Exists() != (want != "") || !strings.Contains(got.Message, want) {
			t.Errorf("got %+v, want %q", got, want)
		}
	}
}
