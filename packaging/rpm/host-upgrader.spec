%global debug_package %{nil}
%global __os_install_post %{nil}
%global _build_id_links none
%global _binary_payload w9.xzdio
%global _buildhost reproducible

Name: host-upgrader
Version: @VERSION@
Release: 1
Summary: @SUMMARY@
License: Apache-2.0
Group: System/Management
Packager: The host-upgrader project
Requires: dbus
Requires: systemd >= 239
Requires: tzdata

%description
A daemon that stages operating system updates, takes its turn through a Lease,
drains its node, reboots, and proves the node healthy before the next one
starts. Installing it enables nothing.

%install
cp -a %{tree}/. %{buildroot}

# Each scriptlet does nothing without a running system, as under rpm-ostree.
%post
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
fi

%preun
if [ "$1" -eq 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now host-upgrader.service || :
  host-upgrader withdraw || :
  find /var/cache/host-upgrader -delete 2>/dev/null || :
fi

%postun
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || :
  if [ "$1" -ge 1 ]; then
    systemctl --no-block try-restart host-upgrader.service || :
  fi
fi

%files
%config(noreplace) /etc/host-upgrader.toml
/usr/bin/host-upgrader
/usr/bin/kubectl-host_upgrader
/usr/lib/systemd/system/host-upgrader.service
/usr/lib/systemd/catalog/host-upgrader.catalog
/usr/share/host-upgrader
/usr/share/bash-completion/completions/host-upgrader
/usr/share/zsh/site-functions/_host-upgrader
/usr/share/fish/vendor_completions.d/host-upgrader.fish
%doc /usr/share/man/man5/*
%doc /usr/share/man/man8/*
%license /usr/share/licenses/host-upgrader

%changelog
* @DAY@ The host-upgrader project - @VERSION@-1
- Release @VERSION@.
