package bootstrap

// rke2SupervisorPort is where an RKE2 server takes joins. Its API server has another port.
const rke2SupervisorPort = "9345"

// renderRKE2 renders K3s's agent settings, which RKE2 shares, under RKE2's names.
func renderRKE2(j join) ([]byte, error) { return renderAgent(j, "rke2") }
