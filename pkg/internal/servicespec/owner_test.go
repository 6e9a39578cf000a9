package servicespec

import "testing"

// These marks are stored on users' racks.
func TestTheMarksOfAddressesStayAsTheyAre(t *testing.T) {
	web := service("", map[Annotation]string{SharedAddress: "dns"})
	web.Namespace, web.Name, web.UID = "shop", "web", "u1"
	stranger := web.DeepCopy()
	stranger.Namespace, stranger.UID = "other", "u2"
	for want, tc := range map[string]struct {
		shared bool
		index  int
	}{
		"name=shop/web uid=u1":             {false, 0},
		"name=shop/web#2 uid=u1#2":         {false, 1},
		"name=shop/@dns uid=shop/@dns":     {true, 0},
		"name=shop/@dns#3 uid=shop/@dns#3": {true, 2},
	} {
		first := OwnMark("here", web)
		if tc.shared {
			first = SharedMark("here", "shop", "dns")
		}
		mark := WithIndex(first, tc.index)
		if got := mark.String(); got != "k8s.oxide/v1 cluster=here kind=Service "+want {
			t.Errorf("got %s, want %s", got, want)
		}
		if back, index := SplitIndex(mark); back != first || index != tc.index {
			t.Errorf("%s: split into %v and %d", want, back, index)
		}
		if !IsOwner(web, mark) || IsOwner(stranger, mark) {
			t.Errorf("%s: owned by its Service %t, by a stranger %t", want, IsOwner(web, mark), IsOwner(stranger, mark))
		}
	}
}
