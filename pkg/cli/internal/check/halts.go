package check

func launchHalts(f *facts) []Finding {
	found := findings{check: "launches"}
	for _, h := range f.Halts {
		if h.Active(f.now) {
			found.add(Failure, h.Message(), "launches are halted for %s %s/%s", h.Kind(), h.Namespace, h.Name)
		}
	}
	return found.orOK("no launches are halted")
}
