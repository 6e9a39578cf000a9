package rack

import (
	"errors"
	"time"
)

// Update is an update of the rack's software. The sleds reboot in order, with no notice and no live migration.
type Update struct {
	// Away is how long each sled is gone.
	Away time.Duration `yaml:"away"`
	// Between is the time from one sled's return until the next one goes.
	Between time.Duration `yaml:"between"`
	// Silent is for a rack that does not see a sled go down. Its instances read running, and fail once it is back.
	Silent bool `yaml:"silent"`
}

// updateSleds schedules a whole update.
func (nx *nexus) updateSleds(update Update) (time.Duration, error) {
	if update.Away <= 0 || update.Away > maxUpdateStep || update.Between < 0 || update.Between > maxUpdateStep {
		return 0, errors.New("an update needs away, the time that each sled is gone, such as {away: 20m}; away and between are 24h at most")
	}
	if nx.timers.now.Before(nx.updateEnds) {
		return 0, errors.New("an update is already under way")
	}
	leave, comeBack := nx.lifecycle.loseSled, nx.lifecycle.restoreSled
	if update.Silent {
		leave, comeBack = nx.lifecycle.silenceSled, nx.lifecycle.rebootSled
	}
	var length time.Duration
	for i, s := range keep(nx.capacity.sleds, (*sled).inService) {
		leaves := time.Duration(i) * (update.Away + update.Between)
		length = leaves + update.Away
		nx.timers.schedule(leaves, func() { leave(s) })
		nx.timers.schedule(length, func() { comeBack(s) })
	}
	nx.updateEnds = nx.timers.now.Add(length)
	return length, nil
}

const maxUpdateStep = 24 * time.Hour
