# Writes X.expected.json beside each log and report. Needs Debian's ruby, and awk and sort, which do the sums.
require 'json'
require 'open3'
require 'zlib'

LOADS = {
  'paced' => 'Poisson arrivals at 25 a second',
  'saturated' => '8 clients that never pause'
}.freeze
MODES = {
  'normal' => 'default GC',
  'oob' => 'Unicorn::OobGC every 5 requests',
  'disable-oob' => 'GC.disable after fork and Unicorn::OobGC every 5 requests'
}.freeze
TOTALS = <<~'SH'.freeze
  awk -F'\t' '{ print substr($7, 9), substr($6, 6) }' | LC_ALL=C sort -n | awk '
    function rank(percent) { return t[int((NR * percent + 99) / 100)] }
    { t[NR] = $1; total += $1; bytes += $2 }
    END {
      printf "{\"requests\": %d, \"skipped_lines\": 0, \"bytes\": %d, \"total_s\": %.3f,", NR, bytes, total
      printf "\"p50_s\": %s, \"p95_s\": %s, \"p99_s\": %s, \"max_s\": %s}", rank(50), rank(95), rank(99), t[NR]
    }'
SH

servers = [`nginx -v 2>&1`[%r{nginx/\S+}].tr('/', ' '), `unicorn -v`.strip].join(' in front of ')
Dir.chdir(File.dirname(__dir__))
Dir['*/*/run-*.log.gz'].each do |path|
  load, mode, = path.split('/')
  totals, = Open3.capture2(TOTALS, stdin_data: Zlib.gunzip(File.binread(path)))
  answer = {
    how: "#{servers} (2 workers), Ruby #{RUBY_VERSION}; #{MODES.fetch(mode)}; #{LOADS.fetch(load)}; " \
         'warm-up not logged; scripts/capture.sh',
    oracle: 'awk and sort on the reqtime and size fields; nearest-rank percentiles',
    kind: 'requests',
    totals: JSON.parse(totals)
  }
  File.write("#{path}.expected.json", "#{JSON.pretty_generate(answer)}\n")
end
Dir['ab/*/run-*.txt'].each do |path|
  report = File.read(path)
  answer = {
    how: "ab -n 600 -c 8 against #{servers} (2 workers), Ruby #{RUBY_VERSION}; " \
         "#{MODES.fetch(path.split('/')[1])}; scripts/capture.sh",
    oracle: 'Document Path, the first "Time per request" line, Complete requests',
    kind: 'timings',
    rows: [{ name: report[/^Document Path: +(\S+)/, 1],
             mean_s: (report[/^Time per request: +(\S+)/, 1].to_f / 1000).round(6),
             iterations: report[/^Complete requests: +(\d+)/, 1].to_i }]
  }
  File.write("#{path}.expected.json", "#{JSON.pretty_generate(answer)}\n")
end
