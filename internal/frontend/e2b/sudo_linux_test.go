package e2b_test

import "testing"

func TestTheBuiltInSudoActsAsTheRealOne(t *testing.T) {
	s := newRig(t).create("{}")
	for command, want := range map[string]string{
		`printf 'id -u; echo "$1"' >/tmp/bare; chmod +x /tmp/bare; sudo /tmp/bare 'a b'`: "0\na b\n",
		`sudo -g 0 sh -c 'echo $(id -un) $(id -g)'`:                                      "user 0\n",
		`sudo -s printf '[%s]' '$HOME' '' 'a b;*' "ü'\"" "$(printf 'c\nd')"`:             "[/root][][a b;*][ü'\"][c\nd]",
	} {
		s.equal(command, s.sh(command), want)
	}
}
