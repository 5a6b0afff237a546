package e2b_test

import (
	"strings"
	"testing"

	"github.com/sandlot-rl/sandlot/api"
)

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

func TestTheGuestServesAsSudo(t *testing.T) {
	s := newRig(t).from("base")
	for command, want := range map[string]string{
		"command -v sudo": "/usr/local/bin/sudo",
		"sudo -n -S -p ask -- sh -c 'id -ru; id -G'":          "0 0",
		"sudo -u nobody id -un; sudo --user=#65534 id -u":     "nobody 65534",
		"sudo -uuser -g root id -gn":                          "root",
		"sudo printenv HOME USER SUDO_USER":                   "/root root user",
		"A=1 B=2 sudo C=3 sh -c 'echo $A$B$C'":                "3",
		"A=1 B=2 sudo --preserve-env=B sh -c 'echo $A$B'":     "2",
		"A=1 sudo -E printenv A HOME; sudo -EH printenv HOME": "1 /home/user /root",
		"cd /tmp; sudo pwd; sudo -i pwd; echo pwd | sudo -s":  "/tmp /root /tmp",
		"sudo -s echo 'a;b'; sudo -v && sudo -k":              "a;b",
		"sudo sh -c 'exit 7'; echo $?":                        "7",
	} {
		s.equal(command, strings.Join(strings.Fields(s.sh(command)), " "), want)
	}
	for command, cause := range map[string]string{
		"sudo": "give a command", "sudo -u": "needs a value", "sudo -l": "-l is not among", "sudo --edit f": "--edit is not among",
		"sudo -u ghost true": "ghost", "sudo absent": "absent: command not found", "sudo -u nobody sudo true": "only root and user",
	} {
		if result := must(s.node.Exec(t.Context(), s.id, api.ExecRequest{Command: command})); result.OK() || !strings.Contains(result.Stderr, cause) {
			t.Errorf("%s: got %+v, want a failure with %q", command, result, cause)
		}
	}
}
