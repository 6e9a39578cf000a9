// Package pause reads the ConfigMap by which a person stops the automatic deletion of nodes for planned work.
//
// It holds the time at which it ends, not a length, so applying it again from git does not extend it, and one that is
// forgotten does no harm. A deletion cannot be undone and a delay can, so a pause that cannot be read or understood
// counts as one that has no end.
package pause

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Where the pause is stored. Users keep these names in git, so they cannot change.
const (
	Namespace = metav1.NamespaceSystem
	Name      = "oxide-pause"
	KeyUntil  = "until"
	KeyReason = "reason"
)

// maxReason keeps a reason short enough for an Event, in characters.
const maxReason = 200

// Pause is what the ConfigMap says. The zero value is no pause.
type Pause struct {
	// Until is when it ends. It is zero if there is a Problem.
	Until time.Time
	// Reason is the person's own words, on one line.
	Reason string
	// Problem says why the ConfigMap could not be read or understood.
	Problem string
}

// Active reports whether automatic deletions must wait.
func (p Pause) Active(now time.Time) bool {
	return p.Problem != "" || now.Before(p.Until)
}

// String describes an active pause, to follow "deletions are".
func (p Pause) String() string {
	switch {
	case p.Problem != "":
		return "paused with no end, because " + p.Problem
	case p.Reason != "":
		return fmt.Sprintf("paused until %s (%s)", p.Until.UTC().Format(time.RFC3339), p.Reason)
	}
	return "paused until " + p.Until.UTC().Format(time.RFC3339)
}

// ConfigMap returns the object that Parse reads as this pause.
func (p Pause) ConfigMap() *corev1.ConfigMap {
	configMap := &corev1.ConfigMap{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ConfigMap"},
		ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: Name},
		Data:       map[string]string{KeyUntil: p.Until.UTC().Format(time.RFC3339)},
	}
	if p.Reason != "" {
		configMap.Data[KeyReason] = p.Reason
	}
	return configMap
}

// Parse reads the ConfigMap, which is nil if there is none.
func Parse(configMap *corev1.ConfigMap) Pause {
	if configMap == nil {
		return Pause{}
	}
	const where = "the ConfigMap " + Namespace + "/" + Name
	p := Pause{Reason: oneLine(configMap.Data[KeyReason])}
	text, found := configMap.Data[KeyUntil]
	if !found {
		p.Problem = fmt.Sprintf("%s has no key %q in its data, only %q", where, KeyUntil, slices.Sorted(maps.Keys(configMap.Data)))
		return p
	}
	text = oneLine(text)
	var cause string
	if p.Until, cause = parseTime(text); cause != "" {
		p.Problem = fmt.Sprintf("%s has %s: %q, which %s; write a time such as 2030-01-31T18:00:00Z", where, KeyUntil, text, cause)
	}
	return p
}

// parseTime takes RFC 3339 as people and `date` write it: with a space for the T, or without seconds.
func parseTime(text string) (until time.Time, cause string) {
	stamp := strings.ReplaceAll(strings.Replace(strings.ToUpper(text), " ", "T", 1), " ", "")
	for _, clock := range []string{"2006-01-02T15:04:05", "2006-01-02T15:04"} {
		for _, zone := range []string{"Z07:00", "Z0700", "UTC"} {
			if until, err := time.Parse(clock+zone, stamp); err == nil {
				return until, ""
			}
		}
		if _, err := time.Parse(clock, stamp); err == nil {
			return time.Time{}, "has no time zone"
		}
	}
	if _, err := time.Parse(time.DateOnly, text); err == nil {
		return time.Time{}, "has no time of day"
	}
	if _, err := time.ParseDuration(text); err == nil {
		return time.Time{}, "is a length of time and not its end"
	}
	return time.Time{}, "is not a time in RFC 3339"
}

// oneLine drops what an editor adds and what a terminal would obey.
func oneLine(text string) string {
	words := strings.FieldsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
	line := []rune(strings.Join(words, " "))
	if len(line) > maxReason {
		return string(line[:maxReason]) + "..."
	}
	return string(line)
}
