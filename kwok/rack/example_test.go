package rack_test

import (
	"fmt"
	"log"
	"net/http"
	"strings"
	"time"

	clocktest "k8s.io/utils/clock/testing"

	"github.com/karpenterprovideroxide/karpenter-provider-oxide/kwok/rack"
)

// A create whose reply is lost has still made an instance.
func Example() {
	cfg := rack.DefaultConfig()
	cfg.Latency.Start = 10 * time.Second
	clk := clocktest.NewFakeClock(time.Now())
	r, err := rack.New(cfg, clk)
	if err != nil {
		log.Fatal(err)
	}
	if err := r.Inject(rack.Fault{Operation: "instance_create", LoseReply: true, Status: 503}); err != nil {
		log.Fatal(err)
	}

	fmt.Println(createInstance(r, "web"))
	clk.Step(10 * time.Second)
	web, _ := r.Instance("web")
	fmt.Println(web.State, r.Leftovers())
	// Output:
	// 503 Service Unavailable
	// running [instance web]
}

// createInstance stands for the code under test.
func createInstance(r *rack.Rack, name string) string {
	body := fmt.Sprintf(`{"name": %q, "hostname": "web", "description": "", "ncpus": 2, "memory": 1073741824}`, name)
	req, err := http.NewRequest(http.MethodPost, "http://rack.test/v1/instances?project="+r.Project(), strings.NewReader(body))
	if err != nil {
		log.Fatal(err)
	}
	req.Header.Set("Authorization", "Bearer "+r.Token())
	resp, err := (&http.Client{Transport: r}).Do(req)
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.Status
}
