---
# ansible-playbook -i INVENTORY playbook.yml -e host_upgrader_package=FILE
- name: Keep the operating system of each node current
  hosts: all
  become: true
  roles:
    - role: host_upgrader
      host_upgrader_config: |
        [window]
        timezone = "Europe/Helsinki"
        allow = ["Mon-Fri 02:00-05:00"]
