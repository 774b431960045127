# The settings of the mwpool service; see mwpool.yaml(5). After a change:
#
#     sudo -u mwpool mwpool check -c /etc/mwpool/mwpool.yaml && sudo mwpool reload

listen:
  - {endpoint: "unix:/run/mwpool/mwpool.sock", mode: "0660"}  # for the group mwpool

pools:
  default:
    modules: [test]  # or [/srv/app/calc.so]; or, instead, python: /srv/app/tasks.py
    workers: 2..8
    timeout: 30s
