ledger = File.open("ledger.tsv", "a").tap { _1.sync = true }
run ->(env) {
  path = env["PATH_INFO"]
  wait, status = {"/orders" => [0.05, 200], "/cart" => [0.01, 200], "/boom" => [0.02, 500]}.fetch(path[/\A\/\w+/], [0, 404])
  sleep wait
  ledger.puts [path, status, wait].join("\t")
  [status, {"Content-Type" => "text/plain", "Content-Length" => "5", "X-Request-Id" => "%032x" % rand(2**128)}, ["hello"]]
}
