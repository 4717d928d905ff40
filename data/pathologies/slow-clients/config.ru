# Small pages, a 1 MB export and an upload, each after 10 ms that stand for a database query.
EXPORT = Random.new(1).bytes(1_000_000)
PAGE = '{"products":[]}'.freeze

run(lambda do |env|
  env['rack.input'].read
  sleep 0.01
  body, type = env['PATH_INFO'] == '/export.zip' ? [EXPORT, 'application/zip'] : [PAGE, 'application/json']
  [200, { 'Content-Type' => type, 'Content-Length' => body.bytesize.to_s }, [body]]
end)
