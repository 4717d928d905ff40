require "logger"; require "active_support/all"; require "delayed_job"
class Job
  include Delayed::Backend::Base
  attr_accessor :id, :attempts, :run_at, :locked_at, :locked_by, :failed_at, :last_error, :queue, :handler, :priority
  def self.db_time_now = Time.now
  def self.before_fork; end
  def save!; end
  def destroy; end
  def update(*); end
end
Delayed::Worker.backend = Job
Delayed::Worker.max_attempts = 2
Delayed::Worker.logger = Logger.new("delayed_job.log")
ReceiptJob = Struct.new(:order) { def perform = sleep(0.03) }
SyncJob = Struct.new(:account) { def perform = (sleep 0.02; raise IOError, "billing closed the connection") }
KilledJob = Struct.new(:x) { def perform = exit!(1) }
$stdout.sync = true
worker = Delayed::Worker.new(quiet: false); worker.name = "host:worker1 pid:#{$$}"
make = ->(id, payload, queue) { Job.new.tap { |j| j.id, j.attempts, j.queue, j.payload_object = id, 0, queue, payload } }
6.times { worker.run make.(_1 + 1, ReceiptJob.new(_1), "mailers") }
2.times { |n| job = make.(n + 7, SyncJob.new(n), nil); 2.times { worker.run job } }
worker.run make.(9, KilledJob.new, "low")
