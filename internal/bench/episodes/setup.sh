# The task that every episode starts from: a small C and Python project under git, and a package to install.
set -e
mkdir -p /work/src /work/tests /work/calc /opt/pkg/DEBIAN /opt/pkg/usr/share/fixture /opt/repo
cd /work
printf '#include <stdio.h>\nint add(int, int);\nint main(void) { printf("%%d\\n", add(2, 3)); }\n' >src/main.c
printf '#include <stdlib.h>\nint add(int a, int b) { return a - b; }\n' >src/add.c
printf 'app: src/main.o src/add.o\n\tcc -o $@ $^\ncheck: app\n\t./app | grep 5\nclean:\n\trm -f app src/*.o\ninstall: app\n\tinstall app /usr/local/bin\n' >Makefile
printf 'def add(a, b):\n    return a - b\n' >calc/__init__.py
printf 'import unittest, calc\nclass T(unittest.TestCase):\n    def test_add(self):\n        self.assertEqual(calc.add(2, 3), 5)\n' >tests/test_calc.py
touch tests/__init__.py
echo 'Make the tests pass.' >README
git config --global user.name agent
git config --global user.email agent@localhost
git init -q && git add . && git commit -qm start
printf 'Package: fixture\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none\n' >/opt/pkg/DEBIAN/control
echo data >/opt/pkg/usr/share/fixture/data
cd /opt/repo && dpkg-deb -b ../pkg fixture.deb && dpkg-scanpackages . >Packages
rm -rf /etc/apt/sources.list.d/*
echo 'deb [trusted=yes] file:/opt/repo ./' >/etc/apt/sources.list
