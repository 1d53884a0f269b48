<!-- A differential-drive robot in a walled hall of 8 by 8 metres. Its front is along x. -->
<mujoco model="warehouse">
  <option timestep="0.025" integrator="implicitfast"/>

  <!-- Bit 1 of contype and conaffinity is the floor's, and bit 2 is that of obstacles. -->
  <default>
    <geom solref="0.05 1"/>
    <default class="obstacle">
      <geom type="box" contype="0" conaffinity="2" rgba="0.7 0.75 0.9 1"/>
    </default>
    <default class="wheel">
      <geom type="sphere" size="0.1" mass="1" contype="1" conaffinity="0"/>
      <joint axis="0 1 0" armature="0.03"/>
    </default>
    <default class="caster">
      <geom type="sphere" size="0.04" mass="0.2" contype="1" conaffinity="0" condim="1" priority="1"/>
    </default>
  </default>

  <worldbody>
    <geom name="floor" type="plane" size="4 4 0.1" contype="0" conaffinity="1"/>
    <geom name="wall_north" class="obstacle" pos="0 4.1 0.5" size="4.2 0.1 0.5"/>
    <geom name="wall_south" class="obstacle" pos="0 -4.1 0.5" size="4.2 0.1 0.5"/>
    <geom name="wall_east" class="obstacle" pos="4.1 0 0.5" size="0.1 4.2 0.5"/>
    <geom name="wall_west" class="obstacle" pos="-4.1 0 0.5" size="0.1 4.2 0.5"/>

    <body name="robot" pos="0 0 0.1">
      <freejoint name="root"/>
      <geom name="chassis" type="box" size="0.2 0.15 0.04" mass="15" contype="0" conaffinity="0"/>
      <!-- At the height of its centre, this ball meets upright obstacles as a smooth, round bumper would. -->
      <geom name="bumper" type="sphere" size="0.3" pos="0 0 0.06" mass="0" contype="2" conaffinity="0" condim="1" priority="1"/>
      <geom name="nose" type="box" size="0.06 0.02 0.01" pos="0.22 0 0.1" mass="0" contype="0" conaffinity="0"/>
      <geom class="caster" pos="0.24 0 -0.059"/>
      <geom class="caster" pos="-0.24 0 -0.059"/>
      <!-- Each ray starts on the bumper, so it reads the gap to what it hits. -->
      <replicate count="24" euler="0 0 15">
        <site name="ray" pos="0.3 0 0.12" zaxis="1 0 0"/>
      </replicate>
      <body name="left_wheel" pos="0 0.19 0" childclass="wheel">
        <joint name="left"/>
        <geom/>
      </body>
      <body name="right_wheel" pos="0 -0.19 0" childclass="wheel">
        <joint name="right"/>
        <geom/>
      </body>
    </body>

    <body name="dock" mocap="true" pos="3 0 0"/>
    <replicate count="6" offset="1 0 0">
      <body name="crate" mocap="true" pos="-2.5 2.5 0.3">
        <geom class="obstacle" size="0.3 0.3 0.3"/>
      </body>
    </replicate>
  </worldbody>

  <!-- An action is each wheel's target speed, in radians a second. It reverses at half speed. -->
  <actuator>
    <velocity name="left" joint="left" kv="0.4" ctrlrange="-7.5 15"/>
    <velocity name="right" joint="right" kv="0.4" ctrlrange="-7.5 15"/>
  </actuator>

  <sensor>
    <rangefinder name="lidar" site="ray" cutoff="1.2"/>
  </sensor>
</mujoco>
